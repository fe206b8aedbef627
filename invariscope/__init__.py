"""Layer-by-layer invariance of frozen vision networks, exact on raw features."""

from pathlib import Path as _Path

# In a checkout without symbolic links, git writes each link as a plain file.
if (_Path(__file__).parent / "engine").is_file():
    __path__.append(str(_Path(__file__).parent.parent))

from invariscope.api import compare, decode, encode, load, run
from invariscope.errors import InputError, Notice

__all__ = ["InputError", "Notice", "compare", "decode", "encode", "load", "run"]
