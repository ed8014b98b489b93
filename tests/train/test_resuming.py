"""Whatever stops a run, the same command ends with the same result."""

import json
import random
import signal

import pytest
import safetensors.torch
import torch

from asr.train import snapshots
from tests.train.commands import TRAIN_SECONDS, UPDATES_PER_EPOCH, Run, write_corpus

EVERY_UPDATE = "trainer.checkpoint_minutes=0"


def test_every_epoch_is_complete_reshuffled_and_validated_and_the_last_is_saved(run):
    run.finish("optim.epochs=5", faults=[("worsen_dev",)])
    seen = [name for update in run.trace("update") for name in update["ids"]]
    size = len(TRAIN_SECONDS)
    epochs = [tuple(seen[start : start + size]) for start in range(0, len(seen), size)]
    assert [set(epoch) for epoch in epochs] == [{f"train{n}" for n in range(size)}] * 5
    assert len(set(epochs)) == 5
    assert [row["epoch"] for row in run.metrics() if row["dev_wer_offline"]] == list("12345")
    assert snapshots.ranked(run.folder)[0].step == UPDATES_PER_EPOCH
    assert run.checkpoint()["step"] == 5 * UPDATES_PER_EPOCH


def test_a_run_killed_mid_epoch_continues_with_the_same_batches(run, uninterrupted):
    kill = ("signal_after_update", 5, signal.SIGKILL)
    run.start(EVERY_UPDATE, "trainer.workers=2", faults=[kill]).wait()
    assert run.checkpoint()["step"] == 5  # neither a validation nor a logged row
    run.finish("trainer.workers=1")
    assert run.trace("update") == uninterrupted.trace("update")[5:]
    assert run.legacy() == uninterrupted.legacy()


def test_twenty_kills_at_random_and_at_each_moment_of_a_save_leave_no_trace(run, tmp_path, tones):
    many = "optim.epochs=12", "optim.update_seconds=6", EVERY_UPDATE  # more snapshots than are kept
    whole, rng = Run(tmp_path / "whole", *tones).finish(*many), random.Random(0)
    # One kill for each update: however fast the machine, none can pass the saves aimed at below.
    kills = [("kill_within_update", step, rng.uniform(0, 0.03)) for step in range(2, 17)]
    moments = [(22, "logged"), (22, "snapshot"), (22, "half written"), (24, "renamed")]
    in_saves = [("kill_during_save", *moment) for moment in [(1, "half written"), *moments]]
    for kill in [in_saves[0], *kills, *in_saves[1:]]:
        assert run.start(*many, faults=[kill]).wait().status == -signal.SIGKILL
    assert len(snapshots.ranked(run.folder)) > snapshots.KEPT
    assert run.finish(*many).legacy() == whole.legacy()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_to_every_process_saves_and_stops(run, uninterrupted, number):
    run.start("trainer.workers=1", faults=[("signal_after_update", 3, number, True)]).wait()
    assert run.status == 128 + number
    assert run.stderr.endswith("Stopped and saved after update 4; the same command resumes\n")
    assert run.finish().legacy() == uninterrupted.legacy()


def test_a_second_process_is_refused(run, tones):
    run.start(faults=[("hold_after_update", 1)]).await_first_update()
    try:
        assert "another run is using it" in Run(run.exp, *tones).fail()
    finally:
        run.process.kill()


def test_a_full_disk_keeps_the_last_checkpoint(run, uninterrupted):
    line = run.fail(faults=[("fill_disk", 4, 50_000)])
    assert f"{run.folder}/" in line and "a rerun resumes" in line
    assert run.checkpoint()["step"] == 3 and not list(run.folder.rglob(".partial*"))
    assert run.finish().legacy() == uninterrupted.legacy()


def test_weights_that_are_not_finite_are_never_saved(run):
    assert "weights are no longer finite" in run.fail(EVERY_UPDATE, faults=[("spoil_weights", 5)])
    saved = run.checkpoint()
    assert saved["step"] == 4 and all(w.isfinite().all() for w in saved["weights"].values())


@pytest.mark.parametrize("log_every_steps", [1, 1000])
def test_a_loss_that_stays_not_finite_stops_the_run_at_one_step(run, log_every_steps):
    settings = "optim.epochs=10", f"trainer.log_every_steps={log_every_steps}"
    line = run.fail(*settings, faults=[("spoil_loss", 0, range(5, 99))])
    assert "no longer finite by update 24" in line
    assert run.checkpoint()["step"] == 3


def test_audio_that_stays_unreadable_stops_the_run_and_is_named(tmp_path):
    run = Run(tmp_path / "exp", *write_corpus(tmp_path / "audio"), "optim.epochs=10")
    line = run.fail(faults=[("lose_audio", 1, tmp_path / "audio")])
    assert "most training audio is unreadable" in line and f"{tmp_path}/audio/train" in line


def test_changed_settings_set_a_run_aside_and_changing_back_resumes_it(run, uninterrupted):
    run.start(faults=[("signal_after_update", 7, signal.SIGKILL)]).wait()
    first = (run.folder / "last.ckpt").read_bytes()
    mean = snapshots.average(run.folder, 10)
    a, b = (safetensors.torch.load_file(kept.path) for kept in snapshots.ranked(run.folder))
    if max(errors := [kept.error for kept in snapshots.ranked(run.folder)]) <= 1.5 * min(errors):
        a = {name: (a[name] + b[name]) / 2 for name in a}
    torch.testing.assert_close(mean, a)

    run.finish("optim.lr=0.01")
    assert (run.exp / "superseded/trained/train/1/last.ckpt").read_bytes() == first
    assert "Resuming after update 6" in run.finish().stderr
    assert run.legacy() == uninterrupted.legacy()
    stamp = json.loads((run.exp / "superseded/trained/train/2/stage.json").read_text())
    assert stamp["inputs"]["optim"]["lr"] == 0.01
