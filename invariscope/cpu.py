"""The tricks that make a run faster on a CPU, and serve no GPU. None of them changes what is computed.

`benchmarks/cpu_tricks.py` times the command without each of them, and docs/benchmarks.md has the method. The gain that
each docstring gives is how much longer the command takes without that trick.
"""

import ctypes
import itertools
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray

from invariscope.io.threads import thread_pools

_LARGEST_REUSED_BYTES = 2**25
"""The largest block that glibc can keep for the next batch. A larger one is fresh memory each time."""
_BATCH_BYTES = 256 * 2**20
_TILES_AT_ONCE = 256
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def small_batch_size(image_bytes: int, largest_bytes: int) -> int:
    """Choose a batch whose activations stay in the cache, and fit the blocks that glibc reuses. Gain: 11%."""
    return max(1, min(32, _BATCH_BYTES // image_bytes, _LARGEST_REUSED_BYTES // largest_bytes))


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Make glibc keep what one batch frees for the next, which would otherwise fault its pages in again. Gain: 4%.

    Afterwards the thresholds are those that glibc settles on by itself, and the kept memory is given back.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED_BYTES)
    libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
    try:
        yield
    finally:
        libc.mallopt(_M_TRIM_THRESHOLD, 64 * 2**20)
        libc.malloc_trim(0)


def empty_in_huge_pages(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    """Allocate through NumPy, which asks the system for huge pages. They are quicker to touch. Gain: 3%."""
    return torch.from_numpy(np.empty(shape, str(dtype).removeprefix("torch.")))


def add_panel_products(tile: NDArray[Any], panels: NDArray[Any], rows: slice, columns: slice, run: int) -> None:
    """Add `panel[rows] @ panel[columns].T` of every panel to a float64 tile, through SciPy's BLAS. Gain: 3%.

    A tile on the diagonal gets its upper triangle alone, by the symmetric product that PyTorch lacks. `run` products
    are added up in float32 before the sum goes on in float64. BLAS takes Fortran's order, so all is transposed.
    """
    from scipy.linalg.blas import sgemm, ssyrk

    sums = np.zeros(tile.shape, np.float32).T
    with thread_pools().limit(limits=torch.get_num_threads(), user_api="blas"):
        for start in range(0, len(panels), run):
            for position, panel in enumerate(panels[start : start + run]):
                how = {"beta": float(position > 0), "c": sums, "overwrite_c": True}
                if rows == columns:
                    sums = ssyrk(1, panel[rows].T, trans=1, lower=1, **how)
                else:
                    sums = sgemm(1, panel[columns].T, panel[rows].T, trans_a=1, **how)
            tile += sums.T


def onednn_outruns_blas() -> bool:
    """Say whether oneDNN multiplies matrices about twice as fast as PyTorch's BLAS does, as on AMD's Zen 5.

    That BLAS is Intel's MKL, which leaves AVX-512 unused on AMD's processors. Only those have SSE4a, and VP2INTERSECT
    came to them together with vector units of the full width.
    """
    features = torch.cpu.get_capabilities()
    is_zen_5_or_later = features.get("sse4a") and features.get("avx512_vp2intersect")
    return bool(is_zen_5_or_later and torch.backends.mkl.is_available())


def onednn_linear(values: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    """Do what `torch.nn.functional.linear` does, by a private operator. Gain: about 50% for ViT-S on Zen 5."""
    return cast(torch.Tensor, torch.ops.mkldnn._linear_pointwise(values, weight, bias, "none", [], ""))  # noqa: SLF001


class FusedConvolution:
    """A convolution, the addition of a shortcut and a ReLU, as one of oneDNN's operations. Gain: 2%.

    These are private operators of PyTorch. Their ReLU turns NaN into 0, and they do not broadcast a shortcut.
    `models/fusion.py` decides where that is safe.
    """

    def __init__(self, like: Any, weight: torch.Tensor, bias: torch.Tensor | None, input_shape: torch.Size) -> None:
        self._geometry = like.padding, like.stride, like.dilation, like.groups
        self._weight = torch.ops.mkldnn._reorder_convolution_weight(weight, *self._geometry, input_shape)  # noqa: SLF001
        self._bias = bias

    def __call__(self, maps: torch.Tensor, shortcut: torch.Tensor | None, relu: bool) -> torch.Tensor:
        """Convolve (B, C, H, W) maps, add the shortcut if there is one, and apply a ReLU on request."""
        convolve = torch.ops.mkldnn._convolution_pointwise  # noqa: SLF001
        operands = self._weight, self._bias, *self._geometry
        if shortcut is None:
            result = convolve(maps, *operands, "relu" if relu else "none", [], "")
        else:
            result = convolve.binary(maps, shortcut, *operands, "add", None, "relu" if relu else None, [], None)
        return cast(torch.Tensor, result)


class WinogradConvolution:
    """A 3×3 convolution by Winograd's method, which needs a quarter of the multiplications (Lavin and Gray, 2016).

    The maps are cut into overlapping tiles of 6×6, each of which gives 4×4 outputs. Tiles and kernels are read as
    polynomials, and evaluated at six points along each axis. There the convolution is one product of matrices for each
    of the 36 pairs of points. Over a whole network it rounds about as much as the direct sum. Gain: 11% of
    ResNet-50's forward pass, and 31% of VGG16's.
    """

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
        of_kernels, of_tiles, of_outputs = (torch.from_numpy(np.kron(m, m)) for m in _winograd_matrices())
        kernels = of_kernels @ weight.double().permute(2, 3, 1, 0).reshape(9, -1)
        self._kernels = kernels.float().view(36, weight.shape[1], weight.shape[0])
        self._of_tiles = of_tiles.float()
        self._of_outputs = of_outputs.float()
        self._bias = weight.new_zeros(len(weight)) if bias is None else bias

    @staticmethod
    def suits(like: Any, input_shape: torch.Size) -> bool:
        """Say whether this is quicker for a convolution: it must be wide, with many tiles for each of its weights.

        Its products go through PyTorch's BLAS, so it is never quicker where oneDNN's direct sum outruns that.
        """
        if onednn_outruns_blas():
            return False
        geometry = like.kernel_size, like.stride, like.padding, like.dilation, like.groups
        n_tiles = input_shape[2] * input_shape[3] / 16
        channels = (like.in_channels, like.out_channels)
        return (
            geometry == ((3, 3), (1, 1), (1, 1), (1, 1), 1) and min(channels) >= 128 and 24 * n_tiles >= max(channels)
        )

    def __call__(self, maps: torch.Tensor, shortcut: torch.Tensor | None, relu: bool) -> torch.Tensor:
        """Convolve (B, C, H, W) maps, add the shortcut if there is one, and apply a ReLU on request."""
        count, channels, height, width = maps.shape
        down, across = -(-height // 4), -(-width // 4)
        padded = torch.nn.functional.pad(
            maps.permute(0, 2, 3, 1), (0, 0, 1, 4 * across + 1 - width, 1, 4 * down + 1 - height)
        )
        tiles = padded.unfold(1, 6, 4).unfold(2, 6, 4).permute(4, 5, 0, 1, 2, 3)  # (6, 6, B, down, across, C)
        result = maps.new_empty(count, down, 4, across, 4, len(self._bias))
        n_images = max(1, _TILES_AT_ONCE // (down * across))
        n_rows = max(1, _TILES_AT_ONCE // across)
        for image, row in itertools.product(range(0, count, n_images), range(0, down, n_rows)):
            part = slice(image, image + n_images), slice(row, row + n_rows)
            at_points = self._of_tiles @ tiles[:, :, *part].reshape(36, -1)
            products = torch.bmm(at_points.view(36, -1, channels), self._kernels)
            outputs = (self._of_outputs @ products.view(36, -1)).view(4, 4, *result[part].shape[:2], across, -1)
            torch.add(outputs.permute(2, 3, 0, 4, 1, 5), self._bias, out=result[part])
        result = result.view(count, 4 * down, 4 * across, -1)[:, :height, :width].contiguous().permute(0, 3, 1, 2)
        result = result if shortcut is None else result.add_(shortcut)
        return result.relu_() if relu else result


def _winograd_matrices() -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Make the matrices for one axis: (6, 3) for a kernel, (6, 6) for a tile, and (4, 6) for the outputs.

    The points are those that round least, and infinity, where a polynomial's value is its last coefficient.
    """

    def evaluation(n_coefficients: int) -> NDArray[Any]:
        """Make the matrix that evaluates a polynomial at the six points."""
        return np.vstack([np.vander([0, 1, -1, 0.5, -2], n_coefficients, increasing=True), np.eye(n_coefficients)[-1]])

    # The scale moves from the tiles to the kernels, so that the tiles' matrix holds only numbers that float32 has.
    scale = np.array([1, 3, 3, 15, 30, 1])[:, None]
    return evaluation(3) / scale, (scale * np.linalg.inv(evaluation(6)).T).round(9), evaluation(4).T
