"""The LightningModule around a frozen backbone."""

import traceback
from contextlib import ExitStack

import torch
from lightning.pytorch import LightningModule

from invariscope.engine.precision import float32_precision
from invariscope.errors import InputError, brief
from invariscope.models.backbone import BackboneProfile
from invariscope.models.fusion import fused
from invariscope.models.records import Backbone, Layer
from invariscope.models.taps import run_to
from invariscope.stimuli.datamodule import Batch
from invariscope.stimuli.views import Viewer

_AUTOCAST = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


class FrozenBackbone(LightningModule):
    """Makes a batch's view, normalises it and runs the network. Callbacks take the activations.

    `last` has the layer at which the originals stop, and the one for their views.
    """

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(
        self, backbone: Backbone, profile: BackboneProfile, last: tuple[Layer, Layer], precision: str, viewer: Viewer
    ) -> None:
        super().__init__()
        self.module = backbone.module
        self.backbone, self.last, self.arithmetic, self.viewer = backbone, last, precision, viewer
        self.fusions = () if precision in _AUTOCAST else profile.trial.fused
        self.undo = ExitStack()
        self.register_buffer("mean", torch.tensor(backbone.preprocessing.mean, dtype=torch.float32).view(3, 1, 1))
        self.register_buffer("std", torch.tensor(backbone.preprocessing.std, dtype=torch.float32).view(3, 1, 1))
        # Lightning sends rank 0's weights to the others before each pass. Spare it those past the taps.
        unused = self.module.state_dict().keys() - set(profile.used)
        self._ddp_params_and_buffers_to_ignore = [f"module.{name}" for name in unused]
        self.eval()

    def on_test_start(self) -> None:
        for part in self.module.modules():  # `to` leaves behind a tensor that is no registered buffer
            plain = {name: value for name, value in vars(part).items() if isinstance(value, torch.Tensor)}
            vars(part).update({name: value.to(self.device) for name, value in plain.items() if value.ndim})
            self.undo.callback(vars(part).update, plain)
        self.undo.enter_context(fused(self.module, self.fusions))

    def on_test_epoch_end(self) -> None:
        self.undo.close()

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        images = batch.images.permute(0, 3, 1, 2)
        images = images / 255 if images.dtype == torch.uint8 else images
        if batch.part and batch.view is not None:
            images = self.viewer(images, batch.part.rows, batch.view)
        images = ((images.flip(1) if self.backbone.preprocessing.bgr else images) - self.mean).div_(self.std)
        last = self.last[batch.view is not None]
        # Set here and not in the Trainer, which would replace float16 by bfloat16 on a CPU.
        mixed = torch.autocast(images.device.type, _AUTOCAST.get(self.arithmetic), self.arithmetic in _AUTOCAST)
        try:
            with float32_precision("tf32" if self.arithmetic == "tf32" else "ieee"), mixed:
                run_to(self.backbone, images, last.point)
        except (InputError, MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            raise InputError(
                f"The network fails in {self._failing(error)}, on the way to the layer {last.name}, for a batch of "
                f"{tuple(images.shape)} on {images.device} ({brief(error)}).\n"
                "It must take any batch size and any picture. Mend it, or try another --batch-size or --accelerator."
            ) from error

    def _failing(self, error: Exception) -> str:
        """The innermost module that was running."""
        paths = {id(part): path for path, part in self.module.named_modules()}
        running = (paths.get(id(frame.f_locals.get("self"))) for frame, _ in traceback.walk_tb(error.__traceback__))
        return next((f"its module {path!r}" for path in reversed(list(running)) if path), "its `forward`")
