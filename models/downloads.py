"""Downloads checkpoints from a URL, and keeps them in PyTorch's hub folder."""

import base64
import hashlib
import shutil
import tempfile
import urllib.parse
import urllib.request
from email.message import Message
from email.utils import parsedate_to_datetime
from pathlib import Path

import torch

from invariscope.errors import InputError
from invariscope.io.privacy import NOT_SAVED, file_name, without_secrets

FILE_ADVICE = "Download the weights elsewhere and pass the file with --weights, or pass --weights random."
_TIMEOUT_SECONDS = 60


def is_url(weights: str) -> bool:
    return weights.startswith(("http://", "https://", "file://"))


def download(url: str, may_change: bool = True) -> Path:
    """Return the path of a local copy of the file that the URL holds now.

    Copies are kept under the whole URL, so two files called `last.ckpt` are never confused. If the file cannot change
    (`may_change` is false), an existing copy is used without asking the server.
    """
    if url.endswith(NOT_SAVED):
        raise InputError(f"The password or query of {url.removesuffix(NOT_SAVED)} was not saved. Pass it in --weights.")
    suffix = ".safetensors" if file_name(url).endswith(".safetensors") else ".pt"
    path = Path(torch.hub.get_dir(), "checkpoints", hashlib.sha256(url.encode()).hexdigest()[:24] + suffix)
    try:
        if may_change or not path.exists():
            _refresh(url, path)
    except Exception as error:
        advice = f"To use the copy from an earlier download, pass --weights {path}" if path.exists() else FILE_ADVICE
        cause = getattr(error, "reason", None) or type(error).__name__  # its whole message may quote the query
        raise InputError(f"Cannot download {without_secrets(url)} ({cause}).\n{advice}") from None
    return path


def _refresh(url: str, path: Path) -> None:
    """Download the URL to `path`, unless the server says that the copy there is still current."""
    note = path.with_suffix(".version")
    with urllib.request.urlopen(_request(url), timeout=_TIMEOUT_SECONDS) as response:
        version = _version(response.headers)
        if version and path.exists() and note.exists() and note.read_text() == version:
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            with (new := Path(scratch, path.name)).open("wb") as file:
                shutil.copyfileobj(response, file)
            if new.stat().st_size < int(response.headers.get("Content-Length", 0)):
                raise ConnectionError
            note.unlink(missing_ok=True)
            new.replace(path)
    note.write_text(version)


def _request(url: str) -> urllib.request.Request:
    """Build the request for a URL. A user name and password in it go in a header, and are sent to this host alone."""
    parts = urllib.parse.urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    request = urllib.request.Request(parts._replace(netloc=host).geturl(), headers={"User-Agent": "invariscope"})
    if login:
        encoded = base64.b64encode(urllib.parse.unquote_to_bytes(login)).decode()
        request.add_unredirected_header("Authorization", f"Basic {encoded}")
    return request


def _version(headers: Message) -> str:
    """Summarise the response's headers that tell this file from a later one.

    The result is empty if they say too little.

    A time of change counts only once it is past, since the file could change again within that second.
    """
    changed = headers.get("Last-Modified")
    now = headers.get("Date")
    is_past = changed and now and (parsedate_to_datetime(now) - parsedate_to_datetime(changed)).total_seconds() > 1
    if not (is_past or (headers.get("ETag") and not changed)):
        return ""
    return str([headers.get(name) for name in ("ETag", "Last-Modified", "Content-Length")])
