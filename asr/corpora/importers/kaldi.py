"""Kaldi data directories: wav.scp and text, with segments and utt2spk if they are there."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from asr.corpora.corpus import Dropped
from asr.corpora.importers.entry import Audio, Entry, parse_seconds
from asr.corpora.importers.pipes import parse_command
from asr.errors import UserError
from asr.files import read_lines


class Line(NamedTuple):
    where: str
    value: str


class Segment(NamedTuple):
    recording: str
    offset: float | None = None
    duration: float | None = None
    channel: int | None = None


def read(folder: Path) -> Iterator[Entry | Dropped]:
    files = tuple(folder / name for name in ("wav.scp", "text", "segments", "utt2spk"))
    if not files[1].exists():
        raise UserError(f"{folder}: no file `text`; add one, with an id and its words on each line")
    recordings, texts, cuts, speakers = map(_read_table, files)
    segments = {name: _segment(line) for name, line in cuts.items()}
    segments = segments or {name: Segment(name) for name in recordings}
    sounds = {name: _audio(line) for name, line in recordings.items()}
    for name, segment in segments.items():
        if name not in texts:
            yield Dropped(name, f"no transcript in {files[1]}")
        elif segment.recording not in recordings:
            yield Dropped(name, f"no recording {segment.recording} in {files[0]}", bad_audio=True)
        else:
            audio, channel = sounds[segment.recording]
            yield Entry(
                recordings[segment.recording].where,
                files,
                audio,
                texts[name].value,
                name,
                speakers[name].value if name in speakers else None,
                segment.offset,
                segment.duration,
                segment.channel if channel is None else channel,
            )
    for name, line in texts.items():
        if name not in segments:
            listing = "segments" if cuts else "wav.scp"
            yield Dropped(name, f"{line.where}: the id is not in {listing}", bad_audio=True)


def _read_table(path: Path) -> dict[str, Line]:
    table: dict[str, Line] = {}
    for number, line in read_lines(path) if path.exists() else ():
        key, *value = line.strip().split(None, 1)
        if key in table:
            raise UserError(f"{path}:{number}: the id {key!r} occurs twice; remove one")
        table[key] = Line(f"{path}:{number}", "".join(value))
    return table


def _segment(line: Line) -> Segment:
    match = re.fullmatch(r"(\S+)\s+(\S+)\s+(\S+)(?:\s+(\d+))?", line.value)
    if not match:
        raise UserError(f"{line.where}: expected an id, a recording, a start and an end")
    recording, start, end, channel = match.groups()
    offset = parse_seconds(line.where, start)
    to_the_end = re.fullmatch(r"-1(\.0*)?", end)
    duration = None if to_the_end else parse_seconds(line.where, end) - offset
    return Segment(recording, offset, duration, int(channel) if channel else None)


def _audio(line: Line) -> tuple[Audio, int | None]:
    if line.value.endswith("|"):
        return parse_command(line.value[:-1].strip())
    if not line.value:
        raise UserError(f"{line.where}: expected an id, then an audio file")
    if re.search(r"\.ark:\d+$", line.value):
        raise UserError(
            f"{line.where}: audio inside a Kaldi archive is not supported; "
            "use the directory that names the original files"
        )
    return Audio(line.value), None
