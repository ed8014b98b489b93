import gzip
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from msgspec.structs import replace

from asr.corpora.checks import check_split
from asr.corpora.corpus import DatasetConfig
from asr.corpora.librispeech import LibriSpeech
from asr.corpora.prepare import fingerprint, locate, prepare, read_prepared, source_signature
from asr.data.manifest import Utterance, read_manifest
from asr.errors import UserError
from asr.settings import convert
from tests.corpora.miniature import noise, write_audio, write_librispeech

CONFIG = DatasetConfig(name="librispeech", train=("a", "b"), dev=("dev",), test=("test",))
DAMAGE = {
    "missing": Path.unlink,
    "empty": lambda path: path.write_bytes(b""),
    "corrupt": lambda path: path.write_bytes(b"not audio " * 100),
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 2),
}


@pytest.fixture
def root(tmp_path):
    return write_librispeech(tmp_path, {"a": 5, "b": 2, "dev": 2, "test": 2})


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def first(root, split, pattern="*.flac"):
    return min((root / split).rglob(pattern))


def test_training_splits_are_merged_with_their_true_durations(root, out):
    prepared = prepare(CONFIG, root, out)
    rows = list(read_manifest(out / prepared.train.manifest))
    files = sorted((root / "a").rglob("*.flac")) + sorted((root / "b").rglob("*.flac"))
    assert [row.audio_filepath for row in rows] == list(map(str, files))
    assert [row.duration for row in rows] == [soundfile.info(file).duration for file in files]
    assert prepared.train.seconds == pytest.approx(sum(row.duration for row in rows), abs=1e-3)
    assert prepared.train.fingerprint == fingerprint(rows)
    assert [(s.name, s.utterances) for s in prepared.dev + prepared.test] == [
        ("dev", 2),
        ("test", 2),
    ]
    assert read_prepared(out) == prepared


def test_scoring_alone_needs_no_training_data(root, out):
    shutil.rmtree(root / "a")
    config = replace(CONFIG, train=())
    assert prepare(config, locate(config, root, out), out).train is None


@pytest.mark.parametrize("damage", DAMAGE)
def test_bad_training_audio_is_dropped_and_named(root, out, caplog, damage):
    DAMAGE[damage](bad := first(root, "a"))
    assert prepare(CONFIG, root, out).train.utterances == 6
    assert (out / "dropped.txt").read_text().startswith(f"a {bad.stem}: {bad}: ")
    assert str(bad) in caplog.text


@pytest.mark.parametrize("damage", DAMAGE)
def test_bad_test_audio_is_an_error_that_leaves_nothing_marked_as_prepared(root, out, damage):
    prepare(CONFIG, root, out)
    DAMAGE[damage](bad := first(root, "test"))
    with pytest.raises(UserError, match=f"1 of 2 .* {bad}"):
        prepare(CONFIG, root, out)
    with pytest.raises(UserError, match="prepare the data again"):
        read_prepared(out)


def test_a_mostly_unreadable_training_split_is_an_error(root, out):
    for path in sorted((root / "a").rglob("*.flac"))[:3]:
        path.unlink()
    with pytest.raises(UserError, match=r"a: 3 of 5 .*too many"):
        prepare(CONFIG, root, out)


def test_no_split_is_filtered_by_length(root, out):
    for split, seconds in (("a", 100), ("dev", 0.001), ("test", 100)):
        write_audio(first(root, split), np.zeros(round(16000 * seconds)))
    prepared = prepare(CONFIG, root, out)
    assert [s.utterances for s in (prepared.train, *prepared.dev, *prepared.test)] == [7, 2, 2]


def test_duplicate_ids_are_errors_within_and_across_training_splits(root, out):
    shutil.copytree(root / "a", root / "b", dirs_exist_ok=True)
    with pytest.raises(UserError, match="b: the id '100-42-0000' is in a too"):
        prepare(CONFIG, root, out)
    transcripts = first(root, "dev", "*.txt")
    transcripts.write_text(transcripts.read_text() * 2)
    with pytest.raises(UserError, match="dev: the id '300-42-0000' occurs twice"):
        prepare(CONFIG, root, out)


def test_the_report_names_what_would_distort_a_score(root, out, caplog):
    soundfile.write(first(root, "a"), noise(0), 8000)
    first(root, "b", "*.txt").write_text("200-42-0000\n200-42-0001 GO\n")
    first(root, "dev", "*.txt").write_text("300-42-0000\n300-42-0001 É|<\n", encoding="utf-8")
    (root / "test").rename(root / "test-clean")
    prepared = prepare(replace(CONFIG, test=("test-clean",)), root, out)
    report = (out / "REPORT.md").read_text(encoding="utf-8")
    for warning in (
        "a: 1 utterances are at 8000 Hz",
        "dev: 1 references are empty",
        "dev: characters that no training transcript has: '<|É'",
        "test-clean: found 2 utterances, but the published split has 2,620",
    ):
        assert warning in report
        assert warning in caplog.text
    assert "| &#124; | U+007C vertical line | 0 | 0 | 1 | 0 |" in report
    assert (out / "dropped.txt").read_text() == "b 200-42-0000: empty transcript\n"
    assert prepared.dev[0].utterances == 2


def test_testing_on_training_data_warns_and_keeps_its_own_manifest(root, out, caplog):
    (root / "a").rename(root / "Train")
    prepared = prepare(replace(CONFIG, train=("Train", "b"), test=("Train",)), root, out)
    assert (prepared.train.manifest, prepared.test[0].manifest) == ("train.jsonl", "Train-2.jsonl")
    assert "5 utterances are also in the training set" in caplog.text


def test_the_fingerprint_follows_content_and_the_signature_follows_files(root, out, tmp_path):
    prepared, signature = prepare(CONFIG, root, out), source_signature(CONFIG, root)
    (root / "unused").mkdir()
    assert source_signature(CONFIG, root) == signature
    copy = shutil.copytree(root, tmp_path / "copy", copy_function=shutil.copy)
    assert prepare(CONFIG, copy, out) == prepared
    path = first(root, "a")
    write_audio(path, -soundfile.read(path)[0])
    assert source_signature(CONFIG, root) != signature
    changed = prepare(CONFIG, root, out)
    assert changed.train.seconds == prepared.train.seconds
    assert changed.train.fingerprint != prepared.train.fingerprint
    assert changed.dev == prepared.dev


def test_the_fingerprint_covers_ids_texts_and_times(root):
    row = Utterance(id="u", audio_filepath=str(first(root, "a")), duration=1, text="GO")
    changes = [{}, {"id": "v"}, {"text": "NO"}, {"duration": 0.5}, {"offset": 0.1}, {"channel": 0}]
    assert len({fingerprint([replace(row, **change)]) for change in changes}) == len(changes)


def test_the_signature_follows_links_without_looping(root, tmp_path):
    (root / "a").rename(tmp_path / "elsewhere")
    (root / "a").symlink_to(tmp_path / "elsewhere")
    (root / "a" / "loop").symlink_to(root / "a")
    signature = source_signature(CONFIG, root)
    os.utime(first(tmp_path, "elsewhere"), (0, 0))
    assert source_signature(CONFIG, root) != signature


def test_segments_must_lie_within_their_audio(tmp_path):
    write_audio(path := tmp_path / "a.wav", noise(0, seconds=2))
    row = Utterance(audio_filepath=str(path), text="GO", offset=1.0, duration=0.5)
    changes = {
        "in": {},
        "rounded": {"duration": 1.1},
        "past": {"duration": 3},
        "right": {"channel": 1},
    }
    checked = check_split("s", [replace(row, id=k, **v) for k, v in changes.items()], False)
    assert [(row.id, row.duration) for row in checked.rows] == [("in", 0.5), ("rounded", 1.0)]
    assert [row.id for row in checked.dropped] == ["past", "right"]


def test_extra_lm_text_leaves_out_dev_and_test_sentences(root, out, monkeypatch):
    first(root, "dev", "*.txt").write_text("300-42-0000 HELD OUT\n300-42-0001 THIS TOO\n")
    lines = ["KEPT", "held  out", "", "HELD OUT NO MORE"]
    monkeypatch.setattr(LibriSpeech, "lm_text", lambda self: lines)
    prepared = prepare(CONFIG, root, out)
    assert gzip.decompress((out / prepared.lm_text).read_bytes()) == b"KEPT\nHELD OUT NO MORE\n"
    assert prepare(CONFIG, root, out) == prepared
    lines.append("MORE")
    assert prepare(CONFIG, root, out).lm_text_fingerprint != prepared.lm_text_fingerprint
    assert prepare(replace(CONFIG, train=()), root, out).lm_text is None


def test_a_corpus_is_found_from_its_parent_or_child_and_never_written_to(root, out, tmp_path):
    before = sorted(root.rglob("*"))
    assert {locate(CONFIG, given, out) for given in (tmp_path, root, root / "a")} == {root}
    prepare(CONFIG, root, out)
    assert sorted(root.rglob("*")) == before
    with pytest.raises(UserError, match=f"{root}: no folder absent"):
        locate(replace(CONFIG, test=("absent",)), tmp_path, out)
    with pytest.raises(UserError, match="not a folder"):
        locate(CONFIG, tmp_path / "typo", out)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"convention": "kaldi"}, "convention must be one of"),
        ({"name": "an4", "allow_commands": True}, "only to the corpus `custom`"),
        ({"mirror": "file:///data"}, "mirror must be"),
        ({"name": "prepare"}, "no corpus is named 'prepare'"),
        ({"name": "demo", "test": ["eval"]}, "no split 'eval'; it has train, dev, test"),
        ({"name": "demo"}, "no split is chosen"),
        ({"name": "voxpopuli", "test": ["test"], "language": "xx"}, "no language 'xx'"),
    ],
)
def test_impossible_settings_are_refused(out, values, cause):
    with pytest.raises(UserError, match=cause):
        prepare(convert(values, DatasetConfig, "dataset"), None, out)
