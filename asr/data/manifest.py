"""Manifests: JSON Lines with NeMo's field names, plus `id` and `speaker`."""

import os
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from asr.errors import UserError
from asr.files import atomic, read_lines
from asr.settings import Count, NonNegative


class Utterance(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True, gc=False):
    """One row. With `offset` it is `duration` seconds of the file; without, the whole file."""

    id: str = ""
    audio_filepath: str
    duration: NonNegative
    text: str
    offset: NonNegative | None = None
    channel: int | None = None
    speaker: str | None = None


class LooseRow(msgspec.Struct, kw_only=True, gc=False):
    """A row as other tools write it, with NeMo's other names for the same things."""

    id: str | int | None = None
    audio_filepath: str | None = None
    audio_filename: str | None = None
    duration: NonNegative | None = None
    text: str | None = None
    text_filepath: str | None = None
    normalized_text: str | None = None
    offset: NonNegative | None = None
    channel: Count | None = None
    speaker: str | int | None = None

    def __post_init__(self) -> None:
        if not self.audio:
            raise ValueError("it has no `audio_filepath`")
        if self.text is None and not self.text_filepath and self.normalized_text is None:
            raise ValueError("it has no `text`")

    @property
    def audio(self) -> str:
        return self.audio_filepath or self.audio_filename or ""

    def transcript(self, folder: str) -> str:
        if self.text is None and self.text_filepath:
            return read_transcript(Path(resolve(self.text_filepath, folder)))
        return (self.normalized_text if self.text is None else self.text) or ""


class Ids:
    """The ids of one manifest: it refuses one that is given twice, and makes up missing ones."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def claim(self, where: str, given: str | int | None, audio: str, offset: float | None) -> str:
        name = self._make_up(audio, offset) if given is None or given == "" else str(given)
        if name in self._taken:
            raise UserError(f"{where}: the id {name!r} occurs twice; give each row its own")
        self._taken.add(name)
        return name

    def _make_up(self, audio: str, offset: float | None) -> str:
        """The file's stem and the offset in ms, which survive moving and filtering the rows."""
        file = audio.rpartition("/")[2]
        name = "_".join((file.rpartition(".")[0] or file).split())
        if offset:
            name += f"-{round(offset * 1000):07d}"
        if name in self._taken:
            name += f"-{zlib.crc32(os.fsencode(audio)):08x}"
        return f"{name}-{len(self._taken) + 1}" if name in self._taken else name


def read_manifest(path: Path) -> Iterator[Utterance]:
    """Yield each row, with a unique id and with its audio path made absolute."""
    decoder = msgspec.json.Decoder(LooseRow, strict=False)
    folder, ids, name = str(path.absolute().parent), Ids(), str(path)
    for number, line in read_lines(path):
        where = f"{name}:{number}"
        try:
            row = decoder.decode(line)
        except msgspec.DecodeError as error:
            raise not_a_row(where, error) from None
        if row.duration is None:
            raise UserError(f"{where}: the row has no `duration`; `asr manifest` fills it in")
        yield Utterance(
            id=ids.claim(where, row.id, row.audio, row.offset),
            audio_filepath=resolve(row.audio, folder),
            duration=row.duration,
            text=row.transcript(folder),
            offset=row.offset,
            channel=row.channel,
            speaker=None if row.speaker is None else str(row.speaker),
        )


def write_manifest(path: Path, utterances: Iterable[Utterance]) -> None:
    with atomic(path) as scratch, scratch.open("wb") as file:
        file.writelines(msgspec.json.encode(row) + b"\n" for row in utterances)


def relative_to(folder: Path, row: Utterance) -> Utterance:
    """Name audio under the manifest's `folder` relative to it, so that the folder can be moved."""
    inside = row.audio_filepath.removeprefix(f"{folder}/")
    return row if inside[0] in "~/" else msgspec.structs.replace(row, audio_filepath=inside)


def not_a_row(where: str, error: msgspec.DecodeError) -> UserError:
    cause = str(error).replace("`$.", "`")
    example = '{"audio_filepath": "a.wav", "duration": 2.5, "text": "hello"}'
    return UserError(f"{where}: not a manifest row: {cause}; a row looks like {example}")


def resolve(written: str, folder: str) -> str:
    """The path that `written` means in a file in `folder`. Strings: pathlib is too slow here."""
    return os.path.join(folder, os.path.expanduser(written))  # noqa: PTH111, PTH118


def read_transcript(path: Path) -> str:
    """The text of a file that holds one utterance's transcript."""
    return " ".join(line.strip() for _, line in read_lines(path))
