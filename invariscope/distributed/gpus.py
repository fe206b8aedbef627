"""Whether this build of PyTorch can really compute on the machine's GPUs."""

import warnings
from collections.abc import Sequence

import torch

from invariscope.errors import InputError, brief


def count_gpus() -> int:
    """Count the cards. Once Lightning is imported, this asks only the driver, and says nothing of whether they work."""
    with warnings.catch_warnings(action="ignore"):
        return torch.cuda.device_count()


def why_unusable(local_card: int, chosen: Sequence[int]) -> str:
    """Run one real kernel, and return what is wrong and how to mend it. The text is empty if all is well.

    Each card that a process touches loses several hundred megabytes to it. So a rank tries `local_card`, and of the
    other `chosen` ones only those of another generation. The ranks of a node thus reach the same answer.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            generations = {torch.cuda.get_device_capability(index): index for index in (*chosen, local_card)}
            for index in generations.values():
                torch.ones(1, device=torch.device("cuda", index)).add_(1).item()
    except Exception as error:  # PyTorch has several classes for these, with no common base
        if "out of memory" in str(error):
            raise InputError(
                "The GPU has no free memory. Choose other cards with --devices, or pass --accelerator cpu."
            ) from error
        version = torch.__version__.partition("+")[0]
        return (
            f"PyTorch found a GPU that it cannot use ({brief(error)}). This build is for CUDA {torch.version.cuda}. "
            "One for CUDA 12.6 also serves drivers older than 580, and cards such as the V100 and the GTX 1080:\n"
            f"pip install --force-reinstall torch=={version} torchvision "
            "--index-url https://download.pytorch.org/whl/cu126"
        )
    return ""


def describe_gpu(index: int) -> tuple[str, str, int]:
    """Give PyTorch's name for a card, the card's own name, and its free bytes."""
    device = torch.device("cuda", index)
    reserved = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return str(device), torch.cuda.get_device_name(device), int(torch.cuda.mem_get_info(device)[0] + reserved)
