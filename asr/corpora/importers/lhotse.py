"""lhotse's manifests: cuts, or supervisions with their recordings."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from asr.corpora.corpus import Dropped
from asr.corpora.importers.entry import Audio, Entry, read_json_rows
from asr.corpora.importers.pipes import parse_command
from asr.errors import UserError
from asr.settings import NonNegative, convert

# How far rounding may leave a supervision outside its cut.
TOLERANCE_SECONDS = 0.02


class Source(msgspec.Struct):
    type: str
    channels: list[int]
    source: Any


class Recording(msgspec.Struct):
    id: str
    sources: list[Source]
    transforms: list[dict[str, Any]] | None = None


class Supervision(msgspec.Struct):
    id: str
    recording_id: str
    start: float
    duration: float
    channel: int | list[int] = 0
    text: str | None = None
    speaker: str | int | None = None


class Cut(msgspec.Struct):
    start: NonNegative
    duration: NonNegative
    channel: int | list[int]
    recording: Recording
    supervisions: list[Supervision] = []


def recognises(row: object) -> bool:
    return (
        isinstance(row, dict)
        and not row.keys() & {"audio_filepath", "audio_filename"}
        and bool(row.keys() & {"supervisions", "tracks", "sources", "recording_id"})
    )


def find_manifest(folder: Path) -> Path | None:
    """The folder's one file of supervisions or, failing that, of cuts."""
    for kind in ("supervisions", "cuts"):
        found = sorted({*folder.glob(f"{kind}*.json*"), *folder.glob(f"*[-_.]{kind}*.json*")})
        if len(found) > 1:
            raise UserError(f"{folder}: several lhotse manifests; name one, such as {found[0]}")
        if found:
            return found[0]
    return None


def read(path: Path) -> Iterator[Entry | Dropped]:
    _, first = next(read_json_rows(path), ("", {}))
    if "sources" in first:
        return _read_pair(_sibling(path, "recordings", "supervisions"), path)
    if "recording_id" in first:
        return _read_pair(path, _sibling(path, "supervisions", "recordings"))
    return _read_cuts(path)


def _sibling(path: Path, own: str, other: str) -> Path:
    sibling = path.with_name(path.name.replace(own, other))
    if sibling == path or not sibling.exists():
        raise UserError(
            f"{path}: these {own} need their {other} in the same folder, in a file whose name "
            f"differs only by `{other}` in place of `{own}`"
        )
    return sibling


def _read_pair(supervisions: Path, recordings: Path) -> Iterator[Entry | Dropped]:
    known = {}
    for where, values in read_json_rows(recordings):
        recording = convert(values, Recording, where)
        if recording.id in known:
            raise UserError(f"{where}: the id {recording.id!r} occurs twice; remove one")
        known[recording.id] = where, recording
    for where, values in read_json_rows(supervisions):
        said = convert(values, Supervision, where)
        if said.recording_id in known:
            sound = _audio(*known[said.recording_id], said.channel)
            yield _entry(where, (supervisions, recordings), said, said.start, *sound)
        else:
            reason = f"no recording {said.recording_id} in {recordings}"
            yield Dropped(said.id, reason, bad_audio=True)


def _read_cuts(path: Path) -> Iterator[Entry | Dropped]:
    for where, values in read_json_rows(path):
        kind = convert(values, dict, where).get("type", "MonoCut")
        if kind not in ("MonoCut", "Cut", "MultiCut"):
            raise UserError(f"{where}: a {kind} is not supported; save it with `cuts.save_audios`")
        cut = convert(values, Cut, where)
        sound = _audio(where, cut.recording, cut.channel)
        if not cut.supervisions:
            yield Dropped(str(values.get("id")), f"{where}: the cut has no supervision")
        for said in cut.supervisions:
            if max(-said.start, said.start + said.duration - cut.duration) > TOLERANCE_SECONDS:
                yield Dropped(said.id, f"{where}: the cut holds only part of the supervision")
            else:
                yield _entry(where, (path,), said, cut.start + said.start, *sound)


def _entry(
    where: str,
    files: tuple[Path, ...],
    said: Supervision,
    start: float,
    audio: Audio,
    channel: int | None,
) -> Entry | Dropped:
    if said.text is None:
        return Dropped(said.id, f"{where}: the supervision has no text")
    offset = max(start, 0)
    duration = said.duration - (offset - start)
    return Entry(where, files, audio, said.text, said.id, said.speaker, offset, duration, channel)


def _audio(where: str, recording: Recording, channel: int | list[int]) -> tuple[Audio, int | None]:
    """The source that holds the wanted channels, and which of its own to read; None is all."""
    # Resampling keeps every time as it is, and is done anyway.
    if changes := [
        t.get("name") for t in recording.transforms or () if t.get("name") != "Resample"
    ]:
        raise UserError(
            f"{where}: the transform {changes[0]} is not supported; "
            "use the manifest from before augmentation"
        )
    wanted = [channel] if isinstance(channel, int) else channel
    for source in recording.sources:
        if sorted(wanted) == sorted(source.channels):
            return _source_audio(where, source)
        if len(wanted) == 1 and wanted[0] in source.channels:
            return _source_audio(where, source)[0], source.channels.index(wanted[0])
    raise UserError(
        f"{where}: channel {channel} is neither one channel nor one whole file of the recording "
        f"{recording.id}; choose one channel"
    )


def _source_audio(where: str, source: Source) -> tuple[Audio, int | None]:
    if source.type == "file":
        return Audio(str(source.source)), None
    if source.type == "command":
        return parse_command(str(source.source).strip())
    raise UserError(
        f"{where}: audio of the type {source.type!r} is not supported; save it as local files"
    )
