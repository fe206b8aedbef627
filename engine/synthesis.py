"""Grows metamers from noise, on the device: pictures whose features in one layer are those of some images."""

import math
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import torch
from lightning.pytorch import LightningModule

from invariscope.engine.module import FrozenBackbone
from invariscope.io.digests import digest
from invariscope.io.names import composed
from invariscope.models.descriptions import Layer
from invariscope.stats.arrays import Arrays
from invariscope.stimuli.tensors import as_floats

NOISE = 0.05
"""The standard deviation of the noise on the grey that a picture starts as."""
FIRST_RATE = 0.03
"""A picture's rate does not fall below this until it is matched. Large steps get it out of shallow minima."""
STUCK_RATE = 0.1
STUCK_FROM = 0.25
"""A picture that is not matched after this share of the steps gets at least this rate, until it is."""
_HIGHEST_STEP = 0.25
_MOMENTUM = 0.9
_IF_BETTER = 1.03
_IF_WORSE = 0.91
"""What a picture's rate is multiplied by after a step. It settles where three steps of four lower the error."""
STEPS_BETWEEN_CHECKS = 100
LEAST_FALL = 0.01
"""A matched picture stops when its error has fallen by less than this share since the last check."""
MATCHED_BELOW = 0.5
"""A picture is matched if its error is below this share of its noise's, and of the most similar other image's."""
SILENT_SLOPE = 0.25
"""The slope that the search gives the layer's own ReLU below 0. At 1, the error stops falling far above its least."""
_RECTIFIERS = re.compile("(Relu|Hardtanh|Threshold)Backward")
_WITHOUT_WEIGHTS = re.compile(
    r"(Clone|Alias|ToCopy|AsStrided|\w*View|Reshape\w*|Permute|Transpose|Squeeze|Unsqueeze|Mean|Sum|Div|\w*Pool\w*)Backward"
)
"""The steps of autograd that may lie between a layer's own ReLU and its features."""


def starting_noise(size: tuple[int, int], seed: int, image: str, start: int) -> torch.Tensor:
    """Make the (3, H, W) picture that a search starts from. Only the seed, the image's id and the start count."""
    rng = np.random.default_rng([seed, int(digest([composed(image).encode()]), 16), start])
    return torch.from_numpy(0.5 + NOISE * rng.standard_normal((3, *size), np.float32)).clamp(0, 1)


class Tap(NamedTuple):
    """One kind of features of one layer. Calling it gives them for some pictures."""

    backbone: FrozenBackbone
    layer: Layer
    kind: str

    def __call__(self, images: torch.Tensor) -> torch.Tensor:
        """Give the (B, D) values to match. Raw ones are the layer's whole output, with every token."""
        if self.kind != "raw":
            return self.backbone.features(images, self.layer, self.kind)
        return self.layer.layout.arrange(self.backbone(images, self.layer)[self.layer.name]).flatten(1)


def let_gradient_pass_relu(features: torch.Tensor) -> None:
    """Let some gradient pass the ReLU that these features come from, if there is one, after Feather et al. (2023).

    A unit that is silent and should be active would otherwise give no gradient, and the search would stall.
    """
    step = features.grad_fn
    while step is not None and _WITHOUT_WEIGHTS.match(step.name()):
        step = step.next_functions[0][0]
    if step is not None and _RECTIFIERS.match(step.name()):
        step.register_hook(lambda exact, passed: (exact[0].lerp(passed[0], SILENT_SLOPE),))


class Wanted(NamedTuple):
    """A batch of pictures to grow, all for one layer and kind of features."""

    rows: list[int]
    """The position of each one's original among the stimuli."""
    originals: torch.Tensor
    noise: torch.Tensor


class _Search:
    """Adam on a batch of pictures. Each has a rate of its own, which adapts, and fades along a cosine.

    `enough` is the error below which each picture is matched.
    """

    def __init__(self, tap: Tap, pictures: torch.Tensor, target: torch.Tensor, enough: torch.Tensor) -> None:
        self.tap = tap
        self.pictures = pictures
        self.target = target
        self.enough = enough
        self.momentum = torch.zeros_like(pictures)
        self.power = torch.zeros_like(pictures)
        self.length = _lengths(target)
        self.rate = torch.full_like(self.length, FIRST_RATE)
        self.error = torch.full_like(self.length, math.inf)

    def keep(self, which: torch.Tensor) -> None:
        """Go on with only the marked pictures. This waits for the device."""
        vars(self).update({name: value[which] for name, value in vars(self).items() if isinstance(value, torch.Tensor)})

    def step(self, number: int, n_steps: int) -> None:
        """Take the step with that number, which counts from 1."""
        with torch.enable_grad():
            pictures = self.pictures.detach().requires_grad_()
            let_gradient_pass_relu(features := self.tap(pictures))
            squares = (features - self.target).square().sum(1) / self.length.square()
            (gradient,) = torch.autograd.grad(squares.sum(), pictures)
        error = squares.detach().sqrt()
        # This makes it the gradient of the error itself, whose size does not fade as the error does.
        gradient = (gradient / error[:, None, None, None]).nan_to_num(0, 0, 0)
        fading = (1 + math.cos(math.pi * (number - 1) / n_steps)) / 2
        rate = (self.rate * torch.where(error < self.error, _IF_BETTER, _IF_WORSE)).clamp(
            max=_HIGHEST_STEP / max(fading, 0.25)
        )
        least_rate = STUCK_RATE if number > STUCK_FROM * n_steps else FIRST_RATE
        self.rate = torch.where(error < self.enough, rate, rate.clamp(min=least_rate))
        self.error = error
        self.momentum.lerp_(gradient, 1 - _MOMENTUM)
        self.power.lerp_(gradient.square(), 1 - _MOMENTUM)
        direction = self.momentum / (self.power.sqrt() + 1e-20) / (1 - _MOMENTUM**number) ** 0.5
        self.pictures = (self.pictures - fading * self.rate[:, None, None, None] * direction).clamp(0, 1)


class Synthesis(LightningModule):
    """In each step of a test loop, grows one batch of metamers and measures them as 8-bit pictures.

    A fit would not do, since DDP would average different pictures' gradients. The Trainer needs `inference_mode=False`.

    Args:
        tap: the features to match. The network's weights get no gradients.
        steps: the most steps for a picture.
        stimuli: gives all the stimuli as batches of (B, 3, H, W) pixels, to find each original's most similar other.
        on_steps: is told how many pictures have just taken a step.
    """

    def __init__(
        self, tap: Tap, steps: int, stimuli: Callable[[], Iterable[torch.Tensor]], on_steps: Callable[[int], object]
    ) -> None:
        super().__init__()
        self.backbone = tap.backbone
        self._tap = tap
        self._steps = steps
        self._stimuli = stimuli
        self._on_steps = on_steps
        ignored = vars(tap.backbone)["_ddp_params_and_buffers_to_ignore"]
        self._ddp_params_and_buffers_to_ignore = [f"backbone.{name}" for name in ignored]

    @torch.no_grad()
    def test_step(self, batch: Wanted, batch_idx: int = 0) -> Arrays:
        """Grow a batch, and give its `pixels` and its numbers. A rank with no picture left gets an empty batch."""
        if not batch.rows:
            return {}
        originals = as_floats(batch.originals)
        target = self._tap(originals)
        nearest = self._nearest(target, batch.rows)
        first_error = _lengths(self._tap(batch.noise) - target) / _lengths(target)
        pixels, steps = self._grow(_Search(self._tap, batch.noise, target, MATCHED_BELOW * nearest.fmin(first_error)))
        features = self._tap(pictures := as_floats(pixels))
        values = {
            "pixels": pixels.permute(0, 2, 3, 1),
            "error": _lengths(features - target) / _lengths(target),
            "nearest": nearest,
            "r": _correlations(features, target),
            "pixel_r": _correlations(pictures.flatten(1), originals.flatten(1)),
            "steps": steps,
            "first_error": first_error,
        }
        return {name: tensor.numpy(force=True) for name, tensor in values.items()}

    def _nearest(self, target: torch.Tensor, rows: list[int]) -> torch.Tensor:
        """Find for each original the error of the most similar other stimulus. It is infinite if there is none."""
        least = target.new_full((len(rows),), math.inf)
        first = 0
        for images in self._stimuli():
            others = self._tap(as_floats(images.to(target.device)))
            for place, row in enumerate(rows):
                distances = _lengths(others - target[place]).nan_to_num(math.inf, math.inf)
                if first <= row < first + len(others):
                    distances[row - first] = math.inf
                least[place] = torch.minimum(least[place], distances.min())
            first += len(others)
        return least / _lengths(target)

    def _grow(self, search: _Search) -> tuple[torch.Tensor, torch.Tensor]:
        """Search until each picture stops. Give the best 8-bit pixels that it had at any check, and its steps."""
        best = _in_8_bits(search.pictures)
        least_error = torch.full_like(search.error, math.inf)
        steps = torch.zeros_like(least_error, dtype=torch.int64)
        places = torch.arange(len(best), device=best.device)
        before = least_error.clone()
        for number in range(1, self._steps + 1):
            search.step(number, self._steps)
            self._on_steps(len(places))
            if number % STEPS_BETWEEN_CHECKS and number < self._steps:
                continue
            pixels = _in_8_bits(search.pictures)
            error = _lengths(self._tap(as_floats(pixels)) - search.target) / search.length
            is_best = error < least_error[places]
            best[places[is_best]] = pixels[is_best]
            least_error[places[is_best]] = error[is_best]
            steps[places] = number
            # Large steps keep an unmatched picture's error from falling evenly, so that stops only if it cannot match.
            is_falling = error < before * (1 - LEAST_FALL)
            goes_on = is_falling | ((error >= search.enough) & (search.enough > 0))
            search.keep(goes_on)
            places = places[goes_on]
            before = error[goes_on]
            if not len(places):
                break
        return best, steps


def _in_8_bits(pictures: torch.Tensor) -> torch.Tensor:
    return (255 * pictures).round().to(torch.uint8)


def _lengths(rows: torch.Tensor) -> torch.Tensor:
    """Compute each row's Euclidean length. Unlike `norm`, a plain sum keeps its digits over millions of values."""
    return rows.square().sum(1).sqrt()


def _correlations(rows: torch.Tensor, others: torch.Tensor) -> torch.Tensor:
    """Compute Pearson's correlation of each row with its counterpart."""
    rows, others = (values - values.mean(1, keepdim=True) for values in (rows, others))
    return ((rows * others).sum(1) / _lengths(rows) / _lengths(others)).clamp(-1, 1)
