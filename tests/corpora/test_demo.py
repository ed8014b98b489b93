from itertools import combinations

import numpy as np

from asr.corpora.corpus import DatasetConfig
from asr.corpora.demo import DATA, RATE, Demo
from asr.corpora.prepare import fingerprint, locate, prepare
from asr.data.audio import read_utterance
from asr.data.manifest import read_manifest


def test_the_shipped_corpus_is_under_two_megabytes():
    assert sum(path.stat().st_size for path in DATA.iterdir()) < 2_000_000


def test_voices_and_sentences_are_held_out_but_words_are_not():
    splits = [list(read_manifest(DATA / f"{split}.jsonl")) for split in Demo.splits]
    for one, other in combinations(splits, 2):
        assert {row.speaker for row in one}.isdisjoint(row.speaker for row in other)
        assert {row.text for row in one}.isdisjoint(row.text for row in other)
    train, dev, test = ({word for row in rows for word in row.text.split()} for rows in splits)
    assert dev | test <= train


def test_sentences_are_cut_in_the_pauses_into_a_folder_that_can_be_moved(tmp_path):
    config = DatasetConfig(name="demo", test=("test",))
    prepared = prepare(config, locate(config, None, tmp_path), tmp_path / "here")
    moved = (tmp_path / "here").rename(tmp_path / "there")
    rows = list(read_manifest(moved / "test.jsonl"))
    assert fingerprint(rows) == prepared.test[0].fingerprint
    for row, listed in zip(rows, read_manifest(DATA / "test.jsonl"), strict=True):
        level = np.abs(read_utterance(row, RATE))
        assert (row.text, row.duration) == (listed.text, listed.duration)
        assert max(level[:400].max(), level[-400:].max()) < 0.1 * level.max()
