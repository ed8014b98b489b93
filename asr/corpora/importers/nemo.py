"""NeMo's manifests and our own, in which the duration may be missing."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from asr.corpora.importers.entry import Audio, Entry, read_json_rows
from asr.data.manifest import LooseRow, not_a_row, resolve


def read(path: Path) -> Iterator[Entry]:
    folder = str(path.parent)
    for where, values in read_json_rows(path):
        try:
            row = msgspec.convert(values, LooseRow, strict=False)
        except msgspec.ValidationError as error:
            raise not_a_row(where, error) from None
        text_files = [Path(resolve(row.text_filepath, folder))] if row.text_filepath else []
        yield Entry(
            where,
            (path, *text_files),
            Audio(row.audio),
            row.transcript(folder),
            row.id,
            row.speaker,
            row.offset,
            row.duration,
            row.channel,
        )
