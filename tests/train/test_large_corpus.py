import os

from asr.cli.main import main
from tests.train.commands import Run, write_corpus


def test_ready_shards_train_as_their_files_do_and_are_known_by_content(tmp_path, uninterrupted):
    settings, packed = write_corpus(tmp_path), tmp_path / "big/train.jsonl"
    assert main(["shard", f"{tmp_path}/train.jsonl", "--out", str(packed)]) == 0
    run = Run(tmp_path / "exp", *settings, "data.name=ready", f"data.train={packed}").finish()
    assert run.legacy() == uninterrupted.legacy()

    packed.with_suffix(".shards").rename(tmp_path / "away")
    os.utime(packed, (0, 0))
    assert "train: up to date" in run.finish().stderr
