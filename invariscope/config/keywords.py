"""The types of the commands' keywords, for editors and type checkers. The options' classes check their values.

None stands for an option that is not given.
"""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias, TypedDict, TypeVar, Union

if TYPE_CHECKING:
    import pandas as pd
    import torch
    from lightning.pytorch.loggers import Logger
    from numpy.typing import ArrayLike, NDArray

T = TypeVar("T")
OneOrMore: TypeAlias = T | Sequence[T]
PathLike: TypeAlias = str | os.PathLike[str]
Network: TypeAlias = Union[PathLike, "torch.nn.Module"]
Images: TypeAlias = Union[PathLike, "NDArray[Any]", "torch.Tensor", "torch.utils.data.Dataset[Any]"]
NamedValues: TypeAlias = Mapping[str, str] | OneOrMore[str]
"""A dict, or words of the form `NAME=VALUE`."""


class _Epochs(Protocol):
    """MNE's `Epochs`, which need not be installed."""

    @property
    def ch_names(self) -> Any: ...


class _DeviceKeywords(TypedDict, total=False):
    """Where a command computes."""

    devices: int | str | Sequence[int] | None
    accelerator: Literal["auto", "cpu", "gpu", "cuda"] | None
    memory: int | str | None


class _JobKeywords(_DeviceKeywords, total=False):
    """The options that `run` and `metamers` share."""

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

    num_nodes: int | None
    batch_size: int | None
    config: PathLike | None
    seed: int | None
    no_figures: bool | None
    debug: bool | None
    out: PathLike | None


class RunKeywords(_JobKeywords, total=False):
    """Every option of `run` except `dry_run`."""

    measures: OneOrMore[str] | None
    transforms: OneOrMore[Any] | None
    fill: Literal["mirror", "wrap", "grey"] | None
    save_features: OneOrMore[str] | None
    classes: PathLike | None
    aggregate: Literal["mean", "sum", "max"] | None
    nan: Literal["propagate", "omit"] | None
    controls: bool | None
    untrained: int | None
    band: Literal["ci", "sem"] | None
    matrix_range: Sequence[float] | None
    logger: OneOrMore[Union[Literal["wandb", "mlflow"], "Logger"]] | None
    precision: Literal[32, "32", "tf32", "bf16-mixed", "16-mixed"] | None
    extend: bool | None


class MetamersKeywords(_JobKeywords, total=False):
    """Every option of `metamers` except `dry_run`."""

    steps: int | None
    starts: int | None


class _AnalysisKeywords(TypedDict, total=False):
    """The options that every analysis has."""

    model: OneOrMore[str] | None
    features: OneOrMore[str] | None
    layers: OneOrMore[str] | None
    labels: PathLike | None
    na: Literal["missing", "label"] | None
    label_case: Literal["keep", "ignore"] | None
    count_from: Literal[0, 1] | None
    skip_unknown: bool | None
    against: str | None
    against_layer: str | None
    no_figures: bool | None
    seed: int | None
    out: PathLike | None


class _BrainKeywords(_AnalysisKeywords, _DeviceKeywords, total=False):
    """The options of every analysis that takes brain data."""

    brain: Union[OneOrMore[PathLike], "ArrayLike", "pd.DataFrame", OneOrMore[_Epochs], None]
    subjects: OneOrMore[str | int] | None
    areas: OneOrMore[str] | None
    key: str | None
    kind: Literal["responses", "similarity", "distance"] | None
    axes: OneOrMore[str] | None
    window: Sequence[float] | None
    ids: PathLike | None
    units: OneOrMore[str | int] | None
    roles: NamedValues | None
    ignore_diagonal: bool | None
    baselines: OneOrMore[PathLike] | None


class _AreaKeywords(_BrainKeywords, total=False):
    """The options of an analysis that measures brain areas as it measures layers."""

    by: OneOrMore[str] | None
    across: str | None
    zscore: bool | None


class _HeldOutKeywords(TypedDict, total=False):
    """What a read-out holds out."""

    folds: int | str | None
    test: OneOrMore[str] | None
    groups: OneOrMore[str] | None


class CompareKeywords(_AreaKeywords, total=False):
    """Every option of `compare`."""

    beyond: OneOrMore[PathLike] | None
    level: Literal["image", "category"] | None
    method: str | None
    neighbours: int | None
    distance: Literal["correlation", "euclidean", "crossnobis"] | None
    noise: Literal["diagonal", "shrinkage", "none"] | None
    leave_out: Literal["categories", "images", "subjects"] | None
    permutations: int | None
    matrix_range: Sequence[float] | None


class EncodeKeywords(_BrainKeywords, _HeldOutKeywords, total=False):
    """Every option of `encode`."""

    save_model: bool | None


class DecodeKeywords(_AreaKeywords, _HeldOutKeywords, total=False):
    """Every option of `decode`."""


class BehaviourKeywords(_AnalysisKeywords, _HeldOutKeywords, total=False):
    """Every option of `behaviour`."""

    trials: Union[OneOrMore[PathLike], "pd.DataFrame", None]
    roles: NamedValues | None
    responses: NamedValues | None
    only: NamedValues | None
    misses: Literal["wrong", "drop"] | None
    by: str | None
    conflict: str | None
