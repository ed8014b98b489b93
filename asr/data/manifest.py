"""Manifests: JSON Lines with NeMo's field names, plus `id` and `speaker`."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from asr.errors import UserError
from asr.files import atomic, read_lines
from asr.settings import NonNegative


class Utterance(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True, gc=False):
    """One row. With `offset` it is `duration` seconds of the file; without, the whole file."""

    id: str = ""
    audio_filepath: str
    duration: NonNegative
    text: str
    offset: NonNegative | None = None
    channel: int | None = None
    speaker: str | None = None


def read_manifest(path: Path) -> Iterator[Utterance]:
    """Yield each row, with an id and with its audio path made absolute."""
    decoder = msgspec.json.Decoder(Utterance)
    folder = path.absolute().parent
    for number, line in read_lines(path):
        try:
            row = decoder.decode(line)
        except msgspec.DecodeError as error:
            raise UserError(f"{path}:{number}: not a manifest row: {error}") from None
        audio = folder / Path(row.audio_filepath).expanduser()
        yield msgspec.structs.replace(
            row, id=row.id or f"{audio.stem}-{number}", audio_filepath=str(audio)
        )


def write_manifest(path: Path, utterances: Iterable[Utterance]) -> None:
    with atomic(path) as scratch, scratch.open("wb") as file:
        file.writelines(msgspec.json.encode(row) + b"\n" for row in utterances)
