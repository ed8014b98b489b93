import hashlib
import shutil

import pytest
from msgspec.structs import replace

from asr.corpora import librispeech
from asr.corpora.corpus import DatasetConfig
from asr.corpora.prepare import locate, prepare
from asr.data.manifest import read_manifest
from asr.errors import UserError
from tests.corpora.miniature import librispeech_site, sentence, serve, write_librispeech

CONFIG = DatasetConfig(name="librispeech", train=("mine",))


@pytest.fixture
def root(tmp_path):
    return write_librispeech(tmp_path / "source", {"mine": 5, "dev-clean": 2})


def test_rows_have_their_transcript_and_speaker_however_the_file_was_saved(root, tmp_path):
    transcripts = root / "mine/100/42/100-42.trans.txt"
    lines = [line.replace(" ", "\t", 1) for line in transcripts.read_text().splitlines()]
    transcripts.write_text("\r\n\r\n".join(lines[:3]), encoding="utf-8-sig")
    (root / "mine/100/42/._100-42-0000.flac").write_bytes(b"left by macOS")
    prepare(CONFIG, root, tmp_path)
    names = ["100-42-0000", "100-42-0001", "100-42-0002", "101-42-0000"]
    rows = [(row.id, row.text, row.speaker) for row in read_manifest(tmp_path / "train.jsonl")]
    assert rows == [(name, sentence(name).upper(), name[:3]) for name in names]
    dropped = (tmp_path / "dropped.txt").read_text()
    assert dropped == f"mine 100-42-0003: no transcript in {transcripts}\n"


def test_only_the_needed_splits_are_downloaded_and_only_once(root, tmp_path):
    with serve(librispeech_site(root), cuts=[10**9, 5000]) as server:
        config = replace(CONFIG, mirror=f"{server.url}/")
        assert locate(config, None, tmp_path) == locate(config, None, tmp_path)
    assert server.requests[1:] == [("/12/mine.tar.gz", None), ("/12/mine.tar.gz", "bytes=5000-")]
    downloaded = prepare(config, tmp_path / "LibriSpeech", tmp_path / "out")
    assert downloaded == prepare(config, root, tmp_path / "out")


def test_a_published_split_must_have_its_published_checksum(root, tmp_path, monkeypatch):
    site = librispeech_site(root)
    data = site["/12/dev-clean.tar.gz"]
    monkeypatch.setitem(librispeech.ARCHIVES, "dev-clean", (12, len(data), "sha256:00"))
    with serve(site) as server:
        config = replace(CONFIG, train=("dev-clean",), mirror=server.url)
        with pytest.raises(UserError, match="wrong checksum"):
            locate(config, None, tmp_path)
        checksum = f"sha256:{hashlib.sha256(data).hexdigest()}"
        monkeypatch.setitem(librispeech.ARCHIVES, "dev-clean", (12, len(data), checksum))
        assert (locate(config, None, tmp_path) / "dev-clean/200/42").is_dir()


def test_space_for_every_split_is_required_before_the_first_request(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=60 * 10**9)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage)
    splits = ("train-clean-100", "train-clean-360", "train-other-500")
    with (
        serve({}) as server,
        pytest.raises(UserError, match=r"needs 90\.6 GB but 60\.0 GB is free"),
    ):
        locate(replace(CONFIG, train=splits, mirror=server.url), None, tmp_path)
    assert server.requests == []


def test_a_misspelt_split_is_refused_with_the_real_names(root, tmp_path):
    with (
        serve(librispeech_site(root)) as server,
        pytest.raises(UserError, match="it has dev-clean"),
    ):
        locate(replace(CONFIG, train=("dev_clean",), mirror=server.url), None, tmp_path)


def test_the_official_lm_and_its_text_are_downloaded(tmp_path, monkeypatch):
    files = {"4-gram.arpa.gz": b"model", "librispeech-lm-norm.txt.gz": b"text"}
    monkeypatch.setattr(librispeech, "LM_BYTES", {name: len(data) for name, data in files.items()})
    with serve({f"/11/{name}": data for name, data in files.items()}) as server:
        config = replace(CONFIG, mirror=server.url)
        assert librispeech.official_lm(config, tmp_path).read_bytes() == b"model"
        assert librispeech.official_lm_text(config, tmp_path).read_bytes() == b"text"
