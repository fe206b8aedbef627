"""The global random states, around code of the user's."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np


@contextmanager
def seeded(seed: int | None, gpus: Sequence[Any] = ()) -> Iterator[None]:
    """Seed Python's, NumPy's and PyTorch's generators within a `with`, and restore their states after it.

    With a seed of None they are only restored. `gpus` lists the devices whose generators count too.
    """
    import torch

    python = random.getstate()
    numpy = np.random.get_state()
    with torch.random.fork_rng(gpus):
        try:
            if seed is not None:
                random.seed(seed)
                np.random.seed(seed % 2**32)
                for generator in (torch.default_generator, *(torch.cuda.default_generators[g.index] for g in gpus)):
                    generator.manual_seed(seed)
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)
