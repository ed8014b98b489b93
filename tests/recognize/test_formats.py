import av
import pytest

from asr.recognize.formats import WRITERS
from asr.recognize.transcript import Segment, Word


def segment(text, start, step=0.4):
    words = [
        Word(word, start + i * step, start + i * step + 0.2, 0.5)
        for i, word in enumerate(text.split())
    ]
    return Segment(text, start, words[-1].end, tuple(words))


def write(kind, *segments):
    return "".join(WRITERS[kind](segments, "a talk"))


def test_each_format_is_written_to_the_letter():
    segments = segment("a <NOISE>", 3599.7996), segment("b&c", 3601)
    assert write("txt", *segments) == "a <NOISE> b&c\n"
    assert write("ctm", *segments).splitlines()[1] == "a_talk 1 3600.200 0.200 <NOISE> 0.500"
    assert write("srt", *segments).startswith("1\n00:59:59,800 --> 01:00:01,000\na ")
    assert write("vtt", *segments) == (
        "WEBVTT\n\n00:59:59.800 --> 01:00:01.000\na &lt;NOISE&gt;\n\n"
        "01:00:01.000 --> 01:00:02.200\nb&amp;c\n\n"
    )
    assert [write(kind) for kind in ("txt", "ctm", "srt", "vtt")] == ["\n", "", "", "WEBVTT\n\n"]


@pytest.mark.parametrize("kind", ["srt", "vtt"])
def test_ffmpeg_reads_short_cues_that_hold_every_word_and_never_overlap(tmp_path, kind):
    segments = segment("the miller's well-known answer " * 20, 1), segment("so " * 20, 40, step=1)
    (path := tmp_path / f"a.{kind}").write_text(write(kind, *segments))
    with av.open(path) as file:
        cues = [(p.pts, p.duration, bytes(p).decode()) for p in file.demux() if p.size]
    assert [w for *_, text in cues for w in text.split()] == write("txt", *segments).split()
    ends = [0] + [start + ms for start, ms, _ in cues]
    for (start, ms, text), previous_end in zip(cues, ends, strict=False):
        assert previous_end <= start and 0 < ms <= 8000
        assert len(lines := text.splitlines()) <= 2 and max(map(len, lines)) <= 42
