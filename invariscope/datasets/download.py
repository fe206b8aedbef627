"""Downloads the files that `registry.csv` lists, and checks each against its SHA-256 digest."""

import csv
import logging
import os
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from importlib import resources
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import pooch
import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from invariscope.errors import InputError
from invariscope.io.privacy import NOT_SAVED, without_secrets
from invariscope.io.progress import bar
from invariscope.io.safe_writing import as_write_error

PUBLIC_ADDRESS = "https://raw.githubusercontent.com/"
_DOWNLOADS_AT_ONCE = 8
_TIMEOUT_SECONDS = 60
_TOO_MANY_REQUESTS = 429
_RETRY = Retry(
    5, connect=1, backoff_factor=0.5, status_forcelist=(_TOO_MANY_REQUESTS, 500, 502, 503, 504), raise_on_status=False
)
"""It waits as long as the server asks in `Retry-After`, and otherwise twice as long each time."""


class PublicFile(NamedTuple):
    """One row of the registry."""

    path: PurePosixPath
    """The end of the file's address, which names a repository and a commit."""
    size: int
    sha256: str


def files_of(name: str) -> list[PublicFile]:
    """List the files of the public set with this name."""
    lines = resources.files(__package__).joinpath("registry.csv").read_text(encoding="utf-8").splitlines()
    rows = [row for row in csv.DictReader(lines) if row["set"] == name]
    return [PublicFile(PurePosixPath(row["path"]), int(row["bytes"]), row["sha256"]) for row in rows]


def cache_folder() -> Path:
    """Return the folder that keeps the downloads: `INVARISCOPE_DATA`, or else the system's usual place for a cache."""
    return Path(os.environ.get("INVARISCOPE_DATA") or pooch.os_cache("invariscope")).expanduser().absolute()


def download(files: list[PublicFile], title: str) -> dict[PurePosixPath, Path]:
    """Fetch those of the files that the cache lacks or holds damaged, and map each file's path to its checked copy."""
    folder = cache_folder() / "downloads"
    with as_write_error(folder):
        folder.mkdir(parents=True, exist_ok=True)
    distinct = {file.sha256: file for file in files}.values()
    progress = bar(desc=title, total=sum(file.size for file in distinct), unit="B", unit_scale=True, delay=1)
    logger = pooch.get_logger()
    pool = ThreadPoolExecutor(_DOWNLOADS_AT_ONCE)
    level = logger.level
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(pool_maxsize=_DOWNLOADS_AT_ONCE, max_retries=_RETRY))
    logger.setLevel(logging.WARNING)  # or it would print a line for each file
    try:
        sizes = {pool.submit(_fetch, file, folder, session): file.size for file in distinct}
        for finished in as_completed(sizes):
            finished.result()
            progress.update(sizes[finished])
    finally:
        pool.shutdown(cancel_futures=True)
        session.close()
        progress.close()
        logger.setLevel(level)
    return {file.path: folder / file.sha256 for file in files}


def _save(session: requests.Session, address: str, target: str, _: object) -> None:
    """Download an address into a file, for pooch. All downloads share the session's connections."""
    with session.get(address, stream=True, timeout=_TIMEOUT_SECONDS) as response, Path(target).open("wb") as file:
        response.raise_for_status()
        file.writelines(response.iter_content(2**16))


def _fetch(file: PublicFile, folder: Path, session: requests.Session) -> None:
    """Make sure that the folder holds this file, under the name of its digest. Only a whole, right file gets there."""
    mirror = os.environ.get("INVARISCOPE_MIRROR")
    address = f"{(mirror or PUBLIC_ADDRESS).rstrip('/')}/{file.path}"
    shown = without_secrets(address).removesuffix(NOT_SAVED)
    with as_write_error(folder):
        try:
            pooch.retrieve(address, f"sha256:{file.sha256}", file.sha256, folder, downloader=partial(_save, session))
        except (OSError, ValueError) as error:
            if isinstance(error, OSError) and isinstance(error.errno, int):
                raise  # the disk's failure has a number, and the network's has none
            if "hash of downloaded file" in str(error):
                raise InputError(
                    f"The download of {shown} is damaged: its SHA-256 digest is not the published one, so it was not "
                    f"kept.\nRun the command again{', or mend the copy at INVARISCOPE_MIRROR' if mirror else ''}."
                ) from None
            status = getattr(getattr(error, "response", None), "status_code", None)
            if status == _TOO_MANY_REQUESTS:
                raise InputError(
                    f"The server of {shown} limits how much is downloaded at once (status {status}).\nWait some "
                    "minutes and run the command again, which keeps what has come."
                ) from None
            raise InputError(
                f"Cannot download {shown} ({f'status {status}' if status else type(error).__name__}).\n"
                "Check the connection and run the command again, which keeps what has come. Without the internet, set "
                f"INVARISCOPE_MIRROR to the address of a web server that has the same paths as {PUBLIC_ADDRESS}."
            ) from None
