"""Time the preparation of a tree with as many utterances as LibriSpeech's 960 hours.

The audio files are hard links to the FLAC files under SAMPLE, so they are read from the page
cache: this measures the work per file, not the disk. The tree is built in the temporary folder.
"""

import argparse
import os
import resource
import shutil
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

from asr.corpora.corpus import DatasetConfig
from asr.corpora.prepare import prepare, source_signature

CHAPTER_UTTERANCES = 50
TEXT = " ".join(["THE MILLER DIDN'T ANSWER UNTIL EVENING CAME"] * 5)  # LibriSpeech's mean length


def build_tree(split: Path, recordings: list[Path], utterances: int) -> None:
    sources = cycle(recordings)
    for number, first in enumerate(range(0, utterances, CHAPTER_UTTERANCES)):
        speaker, count = number // 3, min(CHAPTER_UTTERANCES, utterances - first)
        chapter = split / str(speaker) / str(number)
        chapter.mkdir(parents=True)
        names = [f"{speaker}-{number}-{index:04d}" for index in range(count)]
        for name in names:
            os.link(next(sources), chapter / f"{name}.flac")
        lines = "".join(f"{name} {TEXT}\n" for name in names)
        (chapter / f"{speaker}-{number}.trans.txt").write_text(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sample", type=Path, help="a folder with FLAC files of speech")
    parser.add_argument("--utterances", type=int, default=281_241)
    args = parser.parse_args()
    config = DatasetConfig(name="librispeech", train=("train",))
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        sample = islice(sorted(args.sample.rglob("*.flac")), 500)
        recordings = [Path(shutil.copy(path, root)) for path in sample]
        if not recordings:
            parser.error(f"no FLAC file under {args.sample}")
        build_tree(root / "train", recordings, args.utterances)
        for step, run in {
            "signature": lambda: source_signature(config, root),
            "prepare": lambda: prepare(config, root, root / "out"),
        }.items():
            wall, cpu = time.perf_counter(), time.process_time()
            run()
            print(
                f"{step}: {time.perf_counter() - wall:.1f} s, {time.process_time() - cpu:.1f} CPU s"
            )
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{args.utterances:,} utterances, peak memory {peak_mb:.0f} MB")


if __name__ == "__main__":
    main()
