"""Where the heavy arithmetic of an analysis happens: in NumPy on the CPU, or in PyTorch on a GPU.

That arithmetic is written once, on the array API. A function takes its namespace `xp` from the arrays that it is given,
so PyTorch is imported only where an array is put on a GPU.
"""

import importlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = Any
"""A NumPy array, or a tensor on a GPU."""
Device = str
"""`cpu` for NumPy, or PyTorch's name of a device, such as `cuda:0`."""
CPU = "cpu"


def namespace(array: Array) -> Any:
    """Give the functions of the array API for this kind of array."""
    return np if isinstance(array, np.ndarray | np.generic) else importlib.import_module("array_api_compat.torch")


def device_of(array: Array) -> Device:
    return CPU if isinstance(array, np.ndarray) else f"{array.device.type}:{array.device.index or 0}"


def on_device(values: NDArray[Any], device: Device) -> Array:
    """Put a NumPy array on a device. On the CPU it stays the same array."""
    if device == CPU:
        return values
    torch = importlib.import_module("torch")
    return torch.from_numpy(np.require(values, requirements=["C", "W"])).to(device)


def beside(array: Array, values: NDArray[Any]) -> Array:
    """Put a NumPy array on the device of another array."""
    return on_device(values, device_of(array))


def on_host(array: Array) -> NDArray[Any]:
    """Give an array as NumPy's."""
    return np.asarray(array if namespace(array) is np else array.cpu().numpy())
