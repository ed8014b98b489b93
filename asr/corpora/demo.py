"""The demo's synthetic spoken commands, which ship with the package."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import msgspec
import soundfile

from asr.corpora.corpus import Corpus, Row
from asr.data.audio import read_audio
from asr.data.manifest import read_manifest

DATA = Path(__file__).with_name("demo_data")
RATE = 16_000


class Demo(Corpus):
    splits = ("train", "dev", "test")

    def rows(self, split: str, work: Path) -> Iterator[Row]:
        """Cut each voice's Opus file into FLAC files, which are quicker to read in training."""
        index = read_manifest(DATA / f"{split}.jsonl")
        for recording, rows in groupby(index, lambda row: row.audio_filepath):
            samples = read_audio(recording, RATE)
            for row in rows:
                start = round((row.offset or 0) * RATE)
                path = work / f"{row.id}.flac"
                soundfile.write(path, samples[start : start + round(row.duration * RATE)], RATE)
                yield msgspec.structs.replace(row, audio_filepath=str(path), offset=None)

    def inputs(self) -> list[Path]:
        return [DATA]


CORPUS = Demo
