import io
import json
import os
import sys
from types import SimpleNamespace

import pytest
import soundfile
import soxr

from asr.cli.main import main
from tests.recognize.speech import RATE, joined, pcm, recognizer_of, utterances


@pytest.fixture
def transcribe(trained, capsys, monkeypatch):
    def run(*arguments, stdin=b""):
        pipe = SimpleNamespace(buffer=io.BytesIO(stdin), isatty=lambda: False)
        monkeypatch.setattr(sys, "stdin", pipe)
        capsys.readouterr()
        status = main(["transcribe", str(trained / "model"), *map(str, arguments)])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def folder(trained, tmp_path):
    """Three recordings among other files, and their texts."""
    (tmp_path / "in/sub").mkdir(parents=True)
    paths = [tmp_path / "in" / name for name in ("a b.WAV", "b.flac", "sub/b.flac")]
    for path, waveform in zip(paths, utterances(trained)[0], strict=False):
        soundfile.write(path, waveform, RATE)
    (tmp_path / "in/b.txt").write_text("a reference")
    return tmp_path / "in", [one.text for one in recognizer_of(trained).transcribe_many(paths)]


def test_a_folder_gives_a_line_per_file_and_the_real_time_factor(transcribe, folder):
    status, out, err = transcribe(folder[0])
    assert (status, out.splitlines()) == (0, folder[1]) and "real-time factor" in err
    records = map(json.loads, transcribe(folder[0], "--format", "json")[1].splitlines())
    assert [" ".join(word["text"] for word in r["words"]) for r in records] == folder[1]
    rows = [line.split() for line in transcribe(folder[0], "--format", "ctm")[1].splitlines()]
    assert {row[0] for row in rows} == {"a_b", "b", "sub/b"}
    assert " ".join(row[4] for row in rows) == " ".join(folder[1])


def test_outputs_mirror_the_folder_and_replace_nothing(transcribe, folder, tmp_path):
    assert transcribe(folder[0], "--format", "srt", "--out", tmp_path / "out")[:2] == (0, "")
    assert (tmp_path / "out/sub/b.srt").read_text().split()[4:] == folder[1][2].split()
    (tmp_path / "out/b.srt").write_text("mine")
    status, _, err = transcribe(folder[0], "--format", "srt", "--out", tmp_path / "out")
    assert status == 1 and "exists already" in err
    (tmp_path / "out/sub/b.srt").unlink()
    assert transcribe(folder[0], "--format", "srt", "--out", tmp_path / "out")[0] == 0
    assert (tmp_path / "out/sub/b.srt").exists() and (tmp_path / "out/b.srt").read_text() == "mine"
    assert (folder[0] / "b.txt").read_text() == "a reference"


def test_a_bad_file_costs_only_its_own_line(transcribe, folder):
    (folder[0] / "b.flac").write_bytes(b"no audio")
    status, out, err = transcribe(folder[0])
    assert (status, out.splitlines()) == (1, [folder[1][0], "", folder[1][2]])
    assert len(err.splitlines()) == 1 and "b.flac: corrupt" in err


def test_a_name_that_is_not_utf8_still_gives_json(transcribe, folder):
    path = (folder[0] / "b.flac").rename(folder[0] / os.fsdecode(b"caf\xe9.flac"))
    assert json.loads(transcribe(path, "--format", "json")[1])["text"] == folder[1][1]


def test_hot_words_come_from_a_file_as_windows_saves_it(transcribe, folder, tmp_path):
    path = folder[0] / "a b.WAV"
    record = json.loads(transcribe(path, "--format", "json", "--n-best", 2)[1])
    rival = record["segments"][0]["alternatives"][1]["text"]
    (tmp_path / "hot.txt").write_bytes(f"\ufeff{rival.title()} \r\n\r\n".encode())
    assert transcribe(path, "--hot-words", tmp_path / "hot.txt")[1] == f"{rival}\n"


@pytest.mark.parametrize("rate", [RATE, 48_000])
def test_standard_input_gives_partial_and_final_results(transcribe, trained, rate):
    samples = joined(utterances(trained)[0][:3])[: -RATE - 1]
    raw = pcm(soxr.resample(samples, RATE, rate)).tobytes()
    expected = [one.text for one in recognizer_of(trained).transcribe(samples).segments]
    flags = "-", "--rate", rate, "--two-pass"
    assert transcribe(*flags, stdin=raw)[1].splitlines() == expected
    lines = transcribe(*flags, "--format", "json", stdin=raw)[1].splitlines()
    events = list(map(json.loads, lines))
    assert [e["text"] for e in events if e["type"] == "final"] == expected
    assert events[0]["type"] == "partial" and len(events) > 9
    assert transcribe(*flags, "--format", "vtt", stdin=raw)[1].count("-->") == 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing.wav", "missing.wav: No such file"),
        (". --format srt", "add --out DIR"),
        ("b.flac sub/b.flac --format ctm", "has the name of"),
        ("b.flac --n-best 2", "add --format json"),
        ("b.flac --two-pass", "apply to live audio"),
        ("b.flac --hot-word-bonus 2", "add --hot-words"),
        ("b.flac -", "no other audio"),
        ("- --rate 0", "the sample rate is 0 Hz"),
        ("-", "an audio file, not raw samples"),
    ],
)
def test_a_mistake_gets_one_line(transcribe, folder, monkeypatch, arguments, cause):
    monkeypatch.chdir(folder[0])
    status, out, err = transcribe(*arguments.split(), stdin=(folder[0] / "b.flac").read_bytes())
    assert (status, out, len(err.splitlines())) == (1, "", 1) and cause in err
