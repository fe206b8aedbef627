"""The LightningModule around a frozen backbone."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import torch
from lightning.pytorch import LightningModule

from invariscope.engine.kernels import matmul_precision
from invariscope.models.records import Backbone, Point
from invariscope.models.taps import run_to
from invariscope.stimuli.datamodule import Batch

_AUTOCAST = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


class FrozenBackbone(LightningModule):
    """Normalises 8-bit images and runs the network as far as `last`. Callbacks take the activations."""

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, backbone: Backbone, last: Point, precision: str, used: Collection[str]) -> None:
        super().__init__()
        self.module = backbone.module
        self.backbone, self.last, self.arithmetic = backbone, last, precision
        self.register_buffer("mean", torch.tensor(backbone.preprocessing.mean, dtype=torch.float32))
        self.register_buffer("std", torch.tensor(backbone.preprocessing.std, dtype=torch.float32))
        # Lightning sends rank 0's weights to the others before each pass. Spare it those past the taps.
        unused = self.module.state_dict().keys() - set(used)
        self._ddp_params_and_buffers_to_ignore = [f"module.{name}" for name in unused]
        self.eval()

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        pixels = batch.images.flip(3) if self.backbone.preprocessing.bgr else batch.images
        images = pixels.float().div_(255).sub_(self.mean).div_(self.std).permute(0, 3, 1, 2)
        with _arithmetic(self.arithmetic, images.device.type):
            run_to(self.backbone, images, self.last)


@contextmanager
def _arithmetic(precision: str, device_type: str) -> Iterator[None]:
    """Set here and not in the Trainer, which would replace float16 by bfloat16 on a CPU.

    cuDNN uses TF32 unless it is told not to.
    """
    tf32 = precision == "tf32" and device_type == "cuda"
    before, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, tf32
    try:
        with (
            matmul_precision("high" if tf32 else "highest"),
            torch.autocast(device_type, _AUTOCAST.get(precision), enabled=precision in _AUTOCAST),
        ):
            yield
    finally:
        torch.backends.cudnn.allow_tf32 = before
