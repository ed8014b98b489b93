import numpy as np
import pytest
import torch
from msgspec.structs import replace

from asr.data.audio import read_utterance
from asr.data.manifest import Utterance, write_manifest
from asr.model.chunking import Chunking
from asr.train.batches import Example, make_batch
from asr.train.job import read_job
from asr.train.speech import SpeechTask
from asr.train.step import precision
from asr.train.task import Order
from asr.train.validation import validation_rows


@pytest.fixture
def task(uninterrupted):
    task = SpeechTask(read_job(uninterrupted.folder)[0])
    task.network.load_state_dict(uninterrupted.checkpoint()["weights"])
    return task


def test_a_tiny_model_overfits_a_tiny_set(run, tones):
    same = tones[0].replace("data.train", "data.dev")
    plain = (
        "augment.speeds=[1]",
        "augment.gain_db=0",
        "augment.time_masks=0",
        "augment.frequency_masks=0",
    )
    longer = "optim.epochs=40", "validation.every_epochs=40", "optim.lr=0.01"
    run.finish(same, *plain, *longer, "model.dropout=0", "loss.ctc_weight=0.9")
    assert run.metrics()[-1]["dev_wer_offline"] == "0"


@pytest.mark.parametrize("bfloat16", [False, True])
@pytest.mark.parametrize("gain", [0, 1e4])
def test_silence_and_huge_activations_give_finite_gradients(task, bfloat16, gain):
    task.network.features.std /= max(gain, 1)
    waveform = gain * read_utterance(task.index[1], 16_000)
    example = Example(waveform, [3, 4, 4], np.random.default_rng(0))
    batch = make_batch([example], task.config, Chunking(8, 0), capacity=128)  # with padding rows
    with precision(torch.device("cpu"), bfloat16):
        features = task.network.features(batch.pack.samples)
        losses = task.losses(batch, fast=False)
    losses[0].backward()
    assert features.dtype == losses.dtype == torch.float32 and losses.isfinite().all()
    assert all(weight.grad.isfinite().all() for weight in task.network.parameters())


def test_an_unreadable_dev_file_counts_as_deletions(task, caplog):
    row = task.dev[3]
    task.dev = [type(row)(id="lost", audio_filepath="/missing.flac", duration=1, text="a b c")]
    assert tuple(task.count_dev(0, 1)) == (3, 3, 3)
    assert "lost" in caplog.text


def test_levels_vary_over_the_range_of_gain_and_follow_the_step(task):
    def level_db(step):
        update = task.reader[Order(step, 0, 100, {0: [1]}, None, 0)]
        return 20 * update.batches[0].pack.samples.abs().max().log10().item()

    levels = [level_db(step) for step in range(40)]
    assert 30 < max(levels) - min(levels) <= 40
    assert level_db(7) == levels[7]


def test_validation_leaves_out_whole_recordings(tmp_path):
    rows = [Utterance(id=str(s), audio_filepath="a.wav", duration=s, text="a") for s in (3, 3600)]
    write_manifest(tmp_path / "dev.jsonl", rows)
    assert [row.id for row in validation_rows([tmp_path / "dev.jsonl"], 40)] == ["3"]


def test_masks_and_gain_wait_for_their_start(task):
    config = task.config
    task.reader.config = replace(config, augment=replace(config.augment, start_step=5))
    first, before, after = (
        task.reader[Order(n, 0, 100, {0: [1]}, None, 0)].batches[0] for n in (0, 4, 5)
    )
    assert torch.equal(first.pack.samples, before.pack.samples)
    assert not any(mask.any() for mask in before.masks)
    assert after.masks.frequency.any() and not torch.equal(after.pack.samples, before.pack.samples)
