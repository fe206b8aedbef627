"""Which figures and pages invariscope wrote. It replaces no others."""

from collections.abc import Collection
from pathlib import Path

from invariscope.io.safe_writing import Fate, Owner

MAKER = "drawn by invariscope"
"""The words that stand in the metadata of every figure and page that invariscope writes."""
_ENDINGS = {".png": b"IEND", ".pdf": b"%%EOF", ".html": b"</html>"}


def is_whole(file: Path, size: int) -> bool:
    """Say whether a drawn file is complete. A figure or a page may have been drawn anew, so only its ending counts."""
    if not file.is_file() or file.suffix not in _ENDINGS:
        return file.is_file() and file.stat().st_size >= size
    return _ENDINGS[file.suffix] in file.read_bytes()[-16:]


def owner_of_drawings(folder: Path, ours: Collection[str] = ()) -> Owner:
    """Make the owner of a folder's figures and page. It replaces only those that we drew, and the files in `ours`."""
    is_unmarked = _has_unmarked_page(folder)

    def fate(path: Path) -> Fate:
        """Replace a file that has our mark, is cut short, or is from before the mark."""
        data = path.read_bytes()
        is_cut = data.startswith(b"%PDF") and b"%%EOF" not in data
        is_earlier = is_unmarked and (b"Matplotlib" in data or path.suffix not in (".png", ".pdf"))
        is_ours = MAKER.encode() in data or is_cut or is_earlier or path.relative_to(folder).as_posix() in ours
        return "replace" if is_ours else "refuse"

    return fate


def _has_unmarked_page(folder: Path) -> bool:
    """Say whether the folder was drawn by an earlier release, which did not mark its files."""
    page = folder / "report.html"
    data = page.read_bytes() if page.is_file() else b""
    return b"invariscope</title>" in data and MAKER.encode() not in data
