import hashlib
import io
import random
import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from asr.corpora import download
from asr.corpora.download import Remote, fetch, unpack
from asr.errors import UserError
from tests.corpora.miniature import serve

DATA = random.Random(0).randbytes(600_000)
SHA256 = f"sha256:{hashlib.sha256(DATA).hexdigest()}"


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(download, "RETRY_WAITS_SECONDS", (0, 0))


def tar_of(*members):
    """Each member is a name, or a symbolic link's name and target."""
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as tar:
        for member in members:
            if isinstance(member, tuple):
                info = tarfile.TarInfo(member[0])
                info.type, info.linkname = tarfile.SYMTYPE, member[1]
            else:
                info = tarfile.TarInfo(member)
                info.size = 50_000
            tar.addfile(info, io.BytesIO(DATA))
    return data.getvalue()


def visible(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("[!.]*"))


def test_a_cut_download_resumes_where_it_stopped(tmp_path):
    with serve({"/a": DATA}, cuts=[1000, 300_000, 1, 1, 1]) as server:
        path = fetch(Remote(f"{server.url}/a", len(DATA), SHA256), tmp_path / "a")
    assert path.read_bytes() == DATA
    assert [r for _, r in server.requests[:3]] == [None, "bytes=1000-", "bytes=301000-"]


def test_a_server_without_ranges_is_read_from_the_start(tmp_path):
    with serve({"/a": DATA}, cuts=[1000], ranges=False) as server:
        assert fetch(Remote(f"{server.url}/a"), tmp_path / "a").read_bytes() == DATA


def test_a_stalled_download_stops_and_the_next_run_resumes_it(tmp_path):
    with serve({"/a": DATA}, cuts=[1000, 0, 0, 0]) as server:
        remote = Remote(f"{server.url}/a")
        with pytest.raises(UserError, match="cut; run again to resume"):
            fetch(remote, tmp_path / "a")
        assert not (tmp_path / "a").exists()
        assert fetch(remote, tmp_path / "a").read_bytes() == DATA
    assert server.requests[-1] == ("/a", "bytes=1000-")


@pytest.mark.parametrize(
    ("left", "requests"), [(DATA, 1), (DATA + b"more", 2)], ids=["all", "more"]
)
def test_a_partial_file_with_nothing_to_add_is_kept_only_if_its_size_fits(tmp_path, left, requests):
    (tmp_path / "a.partial").write_bytes(left)
    with serve({"/a": DATA}) as server:
        assert fetch(Remote(f"{server.url}/a"), tmp_path / "a").read_bytes() == DATA
    assert len(server.requests) == requests


@pytest.mark.parametrize(
    ("served", "cause"),
    [({"/a": DATA[::-1]}, "wrong checksum"), ({"/a": b"<html>"}, "6 bytes"), ({}, "HTTP 404")],
)
def test_a_wrong_file_is_refused_and_not_kept(tmp_path, served, cause):
    with serve(served) as server, pytest.raises(UserError, match=f"/a: {cause}"):
        fetch(Remote(f"{server.url}/a", len(DATA), SHA256), tmp_path / "a")
    assert visible(tmp_path) == []
    assert len(server.requests) == 1


def test_a_full_disk_is_reported_before_anything_is_written(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage)
    with serve({"/a": DATA}) as server, pytest.raises(UserError, match="make room"):
        fetch(Remote(f"{server.url}/a"), tmp_path / "a")
    assert visible(tmp_path) == []


def test_jobs_that_share_a_folder_download_once_and_leave_only_the_corpus(tmp_path):
    with serve({"/c.tgz": tar_of("top/c/x", "top/README")}) as server, ThreadPoolExecutor() as pool:
        remote = Remote(f"{server.url}/c.tgz")
        list(pool.map(lambda _: unpack(remote, "top/c", tmp_path / "c"), range(4)))
    assert visible(tmp_path) == ["c", "c/x"]
    assert len(server.requests) == 1


@pytest.mark.parametrize("name", ["../../escaped", "c/../../../escaped", "{tmp_path}/escaped"])
def test_a_path_that_escapes_the_archive_is_refused(tmp_path, name):
    files = {"/c.tgz": tar_of("c/x", name.format(tmp_path=tmp_path))}
    with serve(files) as server, pytest.raises(UserError, match="escaped' would escape"):
        unpack(Remote(f"{server.url}/c.tgz"), "c", tmp_path / "downloads" / "c")
    assert visible(tmp_path) == ["downloads"]


def test_nothing_is_written_through_a_link(tmp_path):
    with serve({"/c.tgz": tar_of(("c/link", str(tmp_path)), "c/link/x")}) as server:
        unpack(Remote(f"{server.url}/c.tgz"), "c", tmp_path / "c")
    assert visible(tmp_path) == ["c", "c/link", "c/link/x"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: data[:9000] + bytes(4) + data[9004:],
        lambda data: b"<html>Moved</html>",
        lambda data: tar_of("other/x"),
    ],
    ids=["truncated", "altered", "no archive", "another corpus"],
)
def test_a_damaged_archive_without_a_checksum_leaves_no_corpus(tmp_path, damage):
    with (
        serve({"/c.tgz": damage(tar_of("c/x"))}) as server,
        pytest.raises(UserError, match="bad archive"),
    ):
        unpack(Remote(f"{server.url}/c.tgz"), "c", tmp_path / "c")
    assert visible(tmp_path) == []
