"""Several processes train as one does, and end together."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.train.commands import DEV_SECONDS, TINY, Run, until, write_corpus

TWO = "trainer.devices=2"
# The longest row takes 3.24 s, so this splits each update in two.
ACCUMULATING = "trainer.batch_seconds=5.5"


@pytest.fixture(scope="module")
def accumulated(tmp_path_factory, tones):
    run = Run(tmp_path_factory.mktemp("one") / "exp", *tones).finish(ACCUMULATING)
    assert "9 updates, each of 4 s of audio: 1 device(s) x 2 batch(es)" in run.stderr
    return run


def assert_same_model(run, reference):
    torch.testing.assert_close(
        run.checkpoint()["weights"], reference.checkpoint()["weights"], rtol=0, atol=1e-6
    )
    for row, expected in zip(run.metrics(), reference.metrics(), strict=True):
        assert row["dev_wer_offline"] == expected["dev_wer_offline"]
        assert float(row["train_loss"] or 0) == pytest.approx(float(expected["train_loss"] or 0))


def has_ended(pid):
    listed = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return listed.stdout.strip()[:1] in ("", "Z")


def test_two_ranks_of_the_real_command_equal_one_that_accumulates(tmp_path, accumulated):
    write_corpus(tmp_path / "tones")
    data = "data.train=tones/train.jsonl", "data.dev=tones/dev.jsonl"
    command = [sys.executable, "-m", "asr", "train", *TINY, *data, "exp=out", TWO]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert (done.returncode, done.stdout) == (0, "out/model\n"), done.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "tones"]
    assert done.stderr.count("[prepare]") == done.stderr.count("2 device(s) x 1 batch(es)") == 1
    assert len(list(tmp_path.glob("out/**/events.*"))) == 1
    assert_same_model(Run(tmp_path / "out"), accumulated)


def test_under_torchrun_one_rank_prepares_and_all_train(tmp_path, tones, accumulated):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2"}
    shared |= {"LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1"}
    shared |= {"TORCHELASTIC_RUN_ID": "test", "TORCHELASTIC_RESTART_COUNT": "0"}
    first, second = (
        Run(tmp_path / f"node{n}", *tones, f"exp={tmp_path}/node0", "trainer.nodes=2").start(
            env=shared | {"RANK": n, "GROUP_RANK": n}
        )
        for n in "01"
    )
    assert (first.wait().status, second.wait().status) == (0, 0), first.stderr + second.stderr
    assert second.stderr == "" and len(second.trace("update")) == 9
    assert_same_model(first, accumulated)


def test_validation_counts_ignore_the_device_count(tmp_path, tones):
    counts = []
    for devices in (1, 2, 3):
        run = Run(tmp_path / str(devices), *tones, f"trainer.devices={devices}")
        run.finish("optim.epochs=1", "optim.lr=1e-9")  # random weights say many words
        assert sorted(row["id"] for row in run.trace("dev")) == [f"dev{n}" for n in range(7)]
        counts += [event["counts"] for event in run.trace("counts")]
    offline, _, words = counts[0]
    assert counts == [counts[0]] * 6
    assert offline != words == sum(max(int(seconds / 0.4), 1) for seconds in DEV_SECONDS)


def test_three_ranks_resume_bit_for_bit_even_with_fewer_rows_than_ranks(run, tmp_path, tones):
    settings = "trainer.devices=3", "optim.epochs=1", "optim.update_seconds=1.5"
    whole = Run(tmp_path / "whole", *tones).finish(*settings)
    assert any(not update["ids"] for update in whole.trace("update"))
    line = run.fail(*settings, "trainer.checkpoint_minutes=0", faults=[("kill_rank", 2, 3)])
    assert "rank 2 died (Killed" in line
    assert run.finish(*settings).legacy() == whole.legacy()


def test_ctrl_c_saves_and_a_run_resumes_on_another_device_count(run, accumulated):
    faults = [("signal_after_update", 1, signal.SIGINT, True), ("pause_after_update", 1)]
    assert run.start(TWO, faults=faults).wait().status == 130
    assert "Traceback" not in run.stderr and 1 < run.checkpoint()["step"] < 9
    assert_same_model(run.finish(ACCUMULATING), accumulated)


def test_killing_the_parent_ends_ranks_and_workers_and_frees_the_lock(run):
    run.start(TWO, "trainer.workers=1", faults=[("hold_after_update", 1)]).await_first_update()
    os.kill(run.process.pid, signal.SIGKILL)
    pids = {pid for event in run.trace("process") for pid in event["pids"]}
    assert len(pids) == 4
    until(lambda: all(map(has_ended, pids)))
    run.finish()


@pytest.mark.parametrize(("batch_seconds", "kind"), [(100, "product"), (4.2, "sum")])
def test_a_loss_that_is_not_finite_on_one_rank_is_skipped_by_all(run, batch_seconds, kind):
    run.finish(TWO, f"trainer.batch_seconds={batch_seconds}", faults=[("spoil_loss", 1, [5], kind)])
    assert ("x 1 batch(es)" in run.stderr) == (batch_seconds == 100)
    updates = run.trace("update")
    first, second = ([u["weights"] for u in updates if u["rank"] == rank] for rank in (0, 1))
    assert first == second and first[3] == first[4] and len(set(first)) == 8
    assert run.total("skipped_updates") == 1
    assert all(weight.isfinite().all() for weight in run.checkpoint()["weights"].values())


def test_one_bad_file_is_named_and_counted_and_stops_nothing(tmp_path):
    run = Run(tmp_path / "exp", *write_corpus(tmp_path), "data.name=ready", TWO)
    (tmp_path / "train1.flac").write_bytes(b"junk")  # it is alone on its rank
    run.finish("trainer.log_every_steps=1")
    assert run.total("skipped_rows") == 3 and run.stderr.count("train1.flac") == 1


def test_an_error_on_every_rank_is_one_line(run):
    assert "trainer.batch_seconds=1 is too small" in run.fail(TWO, "trainer.batch_seconds=1")


def test_several_nodes_need_torchrun(run):
    assert "needs torchrun" in run.fail("trainer.nodes=2") and not run.exp.exists()


def test_the_slurm_script_stops_its_run_and_requeues_when_time_runs_out(tmp_path):
    mocks = {
        "srun": 'shift; SLURM_NODEID=0 exec "$@"',
        "torchrun": "trap 'echo saved >>calls; exit 143' TERM; echo $$ >step; "
        'echo "torchrun $*" >>calls; while :; do sleep 0.05; done',
        "scancel": 'kill -TERM "$(cat step)"',
        "scontrol": '[ "$1" = show ] && echo 127.0.0.1 || echo "scontrol $*" >>calls',
    }
    for name, body in mocks.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{body}\n")
        (tmp_path / name).chmod(0o755)
    slurm = {"SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "2", "SLURM_GPUS_ON_NODE": "8"}
    env = slurm | {"SLURM_JOB_NODELIST": "nodes", "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    script = Path(__file__).parents[2] / "scripts/slurm.sh"
    job = subprocess.Popen([script, "train", "exp=a b"], cwd=tmp_path, env=env)
    until((tmp_path / "calls").exists)
    job.send_signal(signal.SIGUSR1)
    job.wait(60)
    started, *rest = (tmp_path / "calls").read_text().splitlines()
    assert "--nnodes 2 --nproc-per-node 8" in started and started.endswith("-m asr train exp=a b")
    assert rest == ["saved", "scontrol requeue 7"]
