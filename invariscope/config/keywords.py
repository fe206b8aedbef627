"""The types of `invariscope.run`'s keywords, for editors and type checkers. `options.py` checks their values."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict, TypeVar, Union

if TYPE_CHECKING:
    import torch
    from lightning.pytorch.loggers import Logger
    from numpy.typing import NDArray

T = TypeVar("T")
OneOrMore: TypeAlias = T | Sequence[T]
PathLike: TypeAlias = str | os.PathLike[str]
Network: TypeAlias = Union[PathLike, "torch.nn.Module"]
Images: TypeAlias = Union[PathLike, "NDArray[Any]", "torch.Tensor", "torch.utils.data.Dataset[Any]"]


class RunKeywords(TypedDict, total=False):
    """Every option of `invariscope run` except `dry_run`. None stands for an option that is not given."""

    model: OneOrMore[Network] | None
    models: Sequence[Network | Mapping[str, Any]] | None
    weights: OneOrMore[PathLike] | None
    label: OneOrMore[str] | None
    features: OneOrMore[str] | None
    granularity: Literal["block", "subblock", "layer"] | None
    layers: OneOrMore[str] | None
    size: int | str | Sequence[int] | None
    fit: Literal["stretch", "crop"] | None
    no_token_norm: bool | None
    layout: str | Mapping[str, str] | None
    state_key: str | None
    args: Mapping[str, Any] | None
    mean: OneOrMore[float] | None
    std: OneOrMore[float] | None

    stimuli: Images | None
    categories: Sequence[str] | None
    labels: Union[PathLike, Sequence[str | int], "NDArray[Any]", "torch.Tensor", None]
    label_case: Literal["keep", "ignore"] | None
    key: str | None
    image_axes: str | None
    pixel_range: Sequence[float] | None
    normalised: bool | None
    per_category: int | None

    measures: OneOrMore[str] | None
    transforms: OneOrMore[Any] | None
    fill: Literal["mirror", "wrap", "grey"] | None
    save_features: OneOrMore[str] | None
    classes: PathLike | None
    aggregate: Literal["mean", "sum", "max"] | None
    nan: Literal["propagate", "omit"] | None
    controls: bool | None
    untrained: int | None
    seed: int | None

    band: Literal["ci", "sem"] | None
    matrix_range: Sequence[float] | None
    no_figures: bool | None
    logger: OneOrMore[Union[Literal["wandb", "mlflow"], "Logger"]] | None

    devices: int | str | Sequence[int] | None
    accelerator: Literal["auto", "cpu", "gpu", "cuda"] | None
    num_nodes: int | None
    precision: Literal[32, "32", "tf32", "bf16-mixed", "16-mixed"] | None
    batch_size: int | None
    memory: int | str | None
    config: PathLike | None
    extend: bool | None
    debug: bool | None
    out: PathLike | None
