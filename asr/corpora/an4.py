"""AN4: Carnegie Mellon University's spelled words, numbers and dates."""

import re
from collections.abc import Iterator
from pathlib import Path

from asr.corpora.corpus import Corpus, Dropped, Known, Row
from asr.corpora.download import Remote, unpack
from asr.data.manifest import Utterance
from asr.errors import UserError
from asr.files import read_lines

PUBLISHER = "https://huggingface.co/datasets/espnet/an4/resolve/main"
DEV_UTTERANCES = 100
KNOWN = {"train": Known(848), "dev": Known(DEV_UTTERANCES), "test": Known(130, words=773)}
_LINE = re.compile(r"\s*(?:<s>)?(?P<text>.*?)(?:</s>)?\s*\((?P<id>[^()]+)\)\s*")


class An4(Corpus):
    folder = "an4"
    splits = tuple(KNOWN)

    def rows(self, split: str, work: Path) -> list[Row]:
        if split == "test":
            return list(self._read("test"))
        # AN4 has no dev set. This is ESPnet's, whose ids begin with the speaker: an251-fash-b
        # sorts as fash-an251-b. So all its speakers but one are absent from the training set.
        rows = sorted(self._read("train"), key=lambda row: (row.id.split("-")[1:2], row.id))
        return rows[:DEV_UTTERANCES] if split == "dev" else rows[DEV_UTTERANCES:]

    def _read(self, part: str) -> Iterator[Row]:
        texts = _read_transcription(self.root / "etc" / f"an4_{part}.transcription")
        for _, line in read_lines(self.root / "etc" / f"an4_{part}.fileids"):
            path = self.root / "wav" / f"{line.strip()}.sph"
            if (text := texts.pop(path.stem, None)) is None:
                yield Dropped(path.stem, "no transcript")
                continue
            yield Utterance(
                id=path.stem,
                audio_filepath=str(path),
                duration=0,
                text=text,
                speaker=path.parent.name,
            )
        for name in texts:
            yield Dropped(name, f"no audio file is listed in an4_{part}.fileids", bad_audio=True)

    def inputs(self) -> list[Path]:
        return [self.root / "etc", self.root / "wav"]

    def missing(self) -> str | None:
        return next((f"no folder {p.name}" for p in self.inputs() if not p.is_dir()), None)

    def download(self) -> None:
        url = f"{self.config.base_url(PUBLISHER)}/an4_sphere.tar.gz"
        unpack(Remote(url), "an4", self.root)

    def known(self, split: str) -> Known:
        return KNOWN[split]


def _read_transcription(path: Path) -> dict[str, str]:
    texts = {}
    for number, line in read_lines(path):
        if not (match := _LINE.fullmatch(line)):
            raise UserError(f"{path}:{number}: expected the words, then the id in round brackets")
        if match["id"] in texts:
            raise UserError(f"{path}:{number}: the id {match['id']} occurs twice; remove one")
        texts[match["id"]] = match["text"].strip()
    return texts


CORPUS = An4
