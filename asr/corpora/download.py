"""Downloads that resume and are checked, and archives that are unpacked safely."""

import hashlib
import http.client
import io
import logging
import math
import shutil
import ssl
import tarfile
import tempfile
import time
import urllib.error
import urllib.request
import zlib
from collections.abc import Iterable
from gzip import BadGzipFile
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from filelock import FileLock

from asr.errors import UserError
from asr.files import read_lines, remove
from asr.progress import track

log = logging.getLogger(__name__)

BLOCK_BYTES = 1 << 18
TIMEOUT_SECONDS = 60
RETRY_WAITS_SECONDS = (1, 4, 15)  # after successive attempts that gained nothing
_TEMPORARY_STATUSES = {408, 429, 500, 502, 503, 504}


class Remote(NamedTuple):
    url: str
    size: int | None = None  # bytes
    checksum: str | None = None  # "sha256:HEX" or "md5:HEX"

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


def fetch(remote: Remote, path: Path) -> Path:
    """Download to `path`, unless it is there. The file gets that name only once it is checked."""
    if not path.exists():
        with _lock(path):
            if not path.exists():
                partial = _partial(path)
                log.info("Downloading %s", remote.url)
                _transfer(remote, partial)
                _verify(remote, partial)
                partial.replace(path)
    return path


def fetch_lines(url: str) -> list[str]:
    """The lines of a small listing, which is not kept."""
    with tempfile.TemporaryDirectory() as folder:
        return [line for _, line in read_lines(fetch(Remote(url), Path(folder, "listing")))]


def unpack(remote: Remote, inner: str, folder: Path) -> None:
    """Download a tar archive and make `folder` of its folder `inner`, unless `folder` is there."""
    if is_filled(folder):
        return
    with _lock(folder):
        if is_filled(folder):
            return
        archive = fetch(remote, folder.with_name(remote.name))
        require_space(folder.parent, archive.stat().st_size)
        scratch = _partial(folder)
        remove(scratch)
        try:
            log.info("Unpacking %s", archive)
            _extract(archive, scratch)
            if not (scratch / inner).is_dir():
                raise tarfile.TarError(f"it has no folder {inner}")
            (scratch / inner).replace(folder)
        except (tarfile.TarError, EOFError, zlib.error, BadGzipFile) as error:
            archive.unlink()
            cause = " ".join(str(error).split())
            raise UserError(f"{remote.url}: bad archive: {cause}; use another mirror") from None
        finally:
            remove(scratch)
        archive.unlink()


def is_filled(folder: Path) -> bool:
    return folder.is_dir() and any(folder.iterdir())


def bytes_to_fetch(remote: Remote, path: Path) -> int:
    """What `fetch` has yet to add to the disk, as far as the size is known."""
    return 0 if path.exists() else max(0, (remote.size or 0) - _size(_partial(path)))


def require_space(folder: Path, needed_bytes: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    free_bytes = shutil.disk_usage(folder).free
    if free_bytes < needed_bytes:
        raise UserError(
            f"{folder}: needs {needed_bytes / 1e9:.1f} GB but {free_bytes / 1e9:.1f} GB is free; "
            "make room, or download to another disk"
        )


def _transfer(remote: Remote, partial: Path) -> None:
    """Keep resuming for as long as attempts get further."""
    waits, furthest = iter(RETRY_WAITS_SECONDS), _size(partial)
    while True:
        try:
            return _resume(remote, partial)
        except urllib.error.HTTPError as error:
            cause = f"HTTP {error.code} {error.reason}"
            if error.code == http.HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE and _size(partial):
                if error.headers["Content-Range"] == f"bytes */{_size(partial)}":
                    return None
                partial.unlink()
            elif error.code not in _TEMPORARY_STATUSES:
                raise UserError(f"{remote.url}: {cause}; use another mirror") from None
        except urllib.error.URLError as error:
            cause = str(error.reason)
        except (http.client.HTTPException, ConnectionError, TimeoutError, ssl.SSLError) as error:
            cause = str(error)
        if _size(partial) > furthest:
            waits, furthest = iter(RETRY_WAITS_SECONDS), _size(partial)
        elif (wait := next(waits, None)) is not None:
            time.sleep(wait)
        else:
            raise UserError(f"{remote.url}: {cause}; run again to resume, or use another mirror")
        log.warning("%s: %s; resuming at byte %d", remote.url, cause, _size(partial))


def _resume(remote: Remote, partial: Path) -> None:
    headers = {"Range": f"bytes={_size(partial)}-"} if _size(partial) else {}
    request = urllib.request.Request(remote.url, headers=headers)
    with urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS) as response:
        # A server that knows no ranges sends the whole file again.
        resumed = response.status == http.HTTPStatus.PARTIAL_CONTENT
        require_space(partial.parent, response.length or 0)
        with partial.open("ab" if resumed else "wb") as file:
            file.writelines(_blocks(response, response.length, f"Downloading {remote.name}"))
        if response.length:
            raise ConnectionError("the connection was cut")


def _verify(remote: Remote, partial: Path) -> None:
    fault = None
    if remote.size is not None and _size(partial) != remote.size:
        fault = f"{_size(partial):,} bytes in place of {remote.size:,}"
    elif remote.checksum:
        algorithm, _, expected = remote.checksum.partition(":")
        digest = hashlib.new(algorithm, usedforsecurity=False)
        with partial.open("rb") as file:
            for block in _blocks(file, _size(partial), f"Checking {remote.name}"):
                digest.update(block)
        if digest.hexdigest() != expected:
            fault = f"wrong checksum: {algorithm} {digest.hexdigest()} in place of {expected}"
    if fault:
        partial.unlink()
        raise UserError(f"{remote.url}: {fault}; run again, or use another mirror")


def _extract(archive: Path, folder: Path) -> None:
    with tarfile.open(archive) as tar:
        for member in track(tar, f"Unpacking {archive.name}"):
            path = PurePosixPath(member.name)
            if path.is_absolute() or ".." in path.parts:
                raise tarfile.TarError(f"{member.name!r} would escape the folder")
            if member.isfile() or member.isdir():
                tar.extract(member, folder, filter="data")
            else:
                log.warning("%s: skipped %r, which is a link or a device", archive, member.name)
        # gzip compares its own checksum only at the very end, which tarfile does not reach.
        while tar.fileobj.read(BLOCK_BYTES):
            pass


def _blocks(file: io.BufferedIOBase, size: int | None, description: str) -> Iterable[bytes]:
    count = size and math.ceil(size / BLOCK_BYTES)
    return track(iter(lambda: file.read(BLOCK_BYTES), b""), description, count)


def _lock(path: Path) -> FileLock:
    """Jobs that share a download folder take turns."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(path.with_name(f".{path.name}.lock"))


def _partial(path: Path) -> Path:
    return path.with_name(f"{path.name}.partial")


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
