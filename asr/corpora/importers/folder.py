"""A folder of audio files, each with a text file of the same name."""

import os
from collections.abc import Iterator
from pathlib import Path

from asr.corpora.corpus import Dropped
from asr.corpora.importers.entry import Audio, Entry
from asr.corpora.walk import walk_files
from asr.data.manifest import read_transcript
from asr.errors import UserError

# In order of preference, for a recording that is there in several formats.
AUDIO_SUFFIXES = (
    *("flac", "wav", "sph", "wv1", "aiff", "aif", "au", "caf", "ogg", "oga", "opus", "mp3"),
    *("m4a", "aac", "wma", "amr", "mp4", "mov", "mkv", "webm"),
)
TEXT_SUFFIXES = ("txt", "lab")


def read(folder: Path) -> Iterator[Entry | Dropped]:
    recordings, texts = _by_stem(folder)
    if not recordings.keys() & texts.keys():
        raise UserError(
            f"{folder}: no wav.scp, and no audio file with a .txt or .lab file of the same name; "
            "if the transcripts are in a table or a manifest, give that file"
        )
    for stem, (audio, *copies) in recordings.items():
        yield from (Dropped(copy, f"{audio} is taken in its place") for copy in copies)
        if stem not in texts:
            yield Dropped(audio, "no .txt or .lab file of the same name")
            continue
        text_file = folder / texts[stem][0]
        yield Entry(
            str(text_file),
            (text_file,),
            Audio(str(folder / audio)),
            read_transcript(text_file),
            id="_".join(audio.rpartition(".")[0].replace("/", "-").split()),
            speaker=audio.rpartition("/")[0] or None,
        )
    for stem, names in texts.items():
        if stem not in recordings:
            yield Dropped(names[0], "no audio file of the same name")


def _by_stem(folder: Path) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """The audio files and the text files, by their path less suffixes, the preferred first."""
    found: dict[str, list[tuple[str, str]]] = {s: [] for s in AUDIO_SUFFIXES + TEXT_SUFFIXES}
    for name in walk_files(folder):
        stem, _, suffix = name.rpartition(".")
        if suffix.lower() in found:
            if (shown := os.fsencode(name).decode(errors="replace")) != name:
                raise UserError(f"{folder}/{shown}: the name is not UTF-8; rename the file")
            found[suffix.lower()].append((stem, name))
    recordings: dict[str, list[str]] = {}
    texts: dict[str, list[str]] = {}
    for suffix, files in found.items():
        for stem, name in files:
            if suffix in AUDIO_SUFFIXES:
                recordings.setdefault(stem, []).append(name)
            else:
                inner, _, inner_suffix = stem.rpartition(".")  # a.wav.txt belongs to a.wav
                key = inner if inner_suffix.lower() in AUDIO_SUFFIXES else stem
                texts.setdefault(key, []).append(name)
    return dict(sorted(recordings.items())), texts
