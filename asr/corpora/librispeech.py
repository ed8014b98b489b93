"""LibriSpeech, Mini LibriSpeech, and any other split in their layout; the official LM and text."""

from collections.abc import Iterator
from pathlib import Path

from asr.corpora.corpus import Corpus, DatasetConfig, Dropped, Known, Row
from asr.corpora.download import (
    Remote,
    bytes_to_fetch,
    fetch,
    fetch_lines,
    is_filled,
    require_space,
    unpack,
)
from asr.data.manifest import Utterance
from asr.errors import UserError
from asr.files import read_lines

PUBLISHER = "https://www.openslr.org/resources"
# Each split's OpenSLR resource, size in bytes and checksum.
ARCHIVES = {
    "dev-clean": (
        12,
        337926286,
        "sha256:76f87d090650617fca0cac8f88b9416e0ebf80350acb97b343a85fa903728ab3",
    ),
    "dev-other": (
        12,
        314305928,
        "sha256:12661c48e8c3fe1de2c1caa4c3e135193bfb1811584f11f569dd12645aa84365",
    ),
    "test-clean": (
        12,
        346663984,
        "sha256:39fde525e59672dc6d1551919b1478f724438a95aa55f874b576be21967e6c23",
    ),
    "test-other": (
        12,
        328757843,
        "sha256:d09c181bba5cf717b3dee7d4d592af11a3ee3a09e08ae025c5506f6ebe961c29",
    ),
    "train-clean-100": (
        12,
        6387309499,
        "sha256:d4ddd1d5a6ab303066f14971d768ee43278a5f2a0aa43dc716b0e64ecbbbf6e2",
    ),
    "train-clean-360": (
        12,
        23049477885,
        "sha256:146a56496217e96c14334a160df97fffedd6e0a04e66b9c5af0d40be3c792ecf",
    ),
    "train-other-500": (
        12,
        30593501606,
        "sha256:ddb22f27f96ec163645d53215559df6aa36515f26e01dd70798188350adcb6d2",
    ),
    "dev-clean-2": (31, 126046265, "md5:6d7ab67ac6a1d2c993d050e16d61080d"),
    "train-clean-5": (31, 332954390, "md5:5df7d4e78065366204ca6845bb08f490"),
}
LM_BYTES = {"4-gram.arpa.gz": 1355172078, "librispeech-lm-norm.txt.gz": 1507274412}
KNOWN = {
    "dev-clean": Known(2703, words=54402),
    "dev-other": Known(2864, words=50948),
    "test-clean": Known(2620, words=52576),
    "test-other": Known(2939, words=52343),
    "train-clean-100": Known(28539),
    "train-clean-360": Known(104014),
    "train-other-500": Known(148688),
    "dev-clean-2": Known(1089, words=20138),
    "train-clean-5": Known(1519),
}


class LibriSpeech(Corpus):
    folder = "LibriSpeech"

    def rows(self, split: str, work: Path) -> Iterator[Row]:
        for chapter in sorted((self.root / split).glob("[!.]*/[!.]*/")):
            yield from _read_chapter(chapter)

    def inputs(self) -> list[Path]:
        return [self.root / split for split in self.config.splits]

    def missing(self) -> str | None:
        return f"no folder {', '.join(absent)}" if (absent := self._absent()) else None

    def download(self) -> None:
        if not (remotes := {split: self._archive(split) for split in self._absent()}):
            return
        # Each archive is deleted once unpacked, so only one is ever on the disk twice.
        transfer = sum(bytes_to_fetch(r, self.root / r.name) for r in remotes.values())
        require_space(self.root, transfer + max(r.size or 0 for r in remotes.values()))
        for split, remote in remotes.items():
            unpack(remote, f"{self.folder}/{split}", self.root / split)

    def known(self, split: str) -> Known | None:
        return KNOWN.get(split)

    def _absent(self) -> list[str]:
        return [split for split in self.config.splits if not is_filled(self.root / split)]

    def _archive(self, split: str) -> Remote:
        """A mirror may hold splits of its own, listed in md5sum.txt as the publisher's are."""
        base, name = self.config.base_url(PUBLISHER), f"{split}.tar.gz"
        if split in ARCHIVES:
            resource, size, checksum = ARCHIVES[split]
            return Remote(f"{base}/{resource}/{name}", size, checksum)
        if self.config.mirror:
            for line in fetch_lines(f"{base}/12/md5sum.txt"):
                md5, _, listed = line.partition(" ")
                if listed.strip(" *") == name:
                    return Remote(f"{base}/12/{name}", checksum=f"md5:{md5.lower()}")
        raise UserError(
            f"LibriSpeech has no split {split!r} to download; it has {', '.join(ARCHIVES)}. "
            "For a split of your own, give corpus=DIR"
        )


def official_lm(config: DatasetConfig, downloads: Path) -> Path:
    """The publisher's unpruned word 4-gram, as gzipped ARPA in upper case."""
    return _lm_resource("4-gram.arpa.gz", config, downloads)


def official_lm_text(config: DatasetConfig, downloads: Path) -> Path:
    """The gzipped text that the official LM was estimated from, one sentence to a line."""
    return _lm_resource("librispeech-lm-norm.txt.gz", config, downloads)


def _lm_resource(name: str, config: DatasetConfig, downloads: Path) -> Path:
    remote = Remote(f"{config.base_url(PUBLISHER)}/11/{name}", LM_BYTES[name])
    return fetch(remote, downloads.expanduser().resolve() / "librispeech-lm" / name)


def _read_chapter(chapter: Path) -> Iterator[Row]:
    speaker = chapter.parent.name
    transcripts = chapter / f"{speaker}-{chapter.name}.trans.txt"
    untranscribed = {path.stem for path in chapter.glob("[!.]*.flac")}
    for _, line in read_lines(transcripts) if transcripts.exists() else ():
        name, *words = line.split()
        untranscribed.discard(name)
        yield Utterance(
            id=name,
            audio_filepath=f"{chapter}/{name}.flac",
            duration=0,
            text=" ".join(words),
            speaker=speaker,
        )
    for name in sorted(untranscribed):
        yield Dropped(name, f"no transcript in {transcripts}")


CORPUS = LibriSpeech
