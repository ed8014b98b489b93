"""Readers of users' own data, one for each format. They read text and run nothing."""

from collections.abc import Iterator
from pathlib import Path

from asr.corpora.corpus import Dropped
from asr.corpora.importers import folder, kaldi, lhotse, nemo, table
from asr.corpora.importers.entry import Entry, read_json_rows
from asr.errors import UserError


def read_source(source: Path) -> Iterator[Entry | Dropped]:
    """Tell a source's format by its name and content, and yield its rows."""
    if not source.exists():
        raise UserError(f"{source}: no such file or folder")
    if source.is_dir():
        if (source / "wav.scp").exists():
            return kaldi.read(source)
        manifest = lhotse.find_manifest(source)
        return lhotse.read(manifest) if manifest else folder.read(source)
    if source.name == "wav.scp":
        return kaldi.read(source.parent)
    suffix = Path(source.name.lower().removesuffix(".gz")).suffix
    if suffix in (".json", ".jsonl"):
        _, first = next(read_json_rows(source), ("", {}))
        return lhotse.read(source) if lhotse.recognises(first) else nemo.read(source)
    if suffix in (".csv", ".tsv", ".txt"):
        return table.read(source)
    raise UserError(
        f"{source}: unknown kind of source; give a .jsonl or .json manifest, a table saved as "
        ".csv or .tsv, a Kaldi data directory, or a folder of audio and text files"
    )
