"""Observers and faults, each of which patches the one process that runs a test's command."""

import json
import os
import resource
import signal
import threading
import time
import zlib
from pathlib import Path

import torch

from asr import files
from asr.train import snapshots, validation
from asr.train.module import Training
from asr.train.speech import SpeechTask
from tests.train.commands import until

current = {"step": -1}


def _rank():
    return int(os.environ.get("RANK", 0))


def _around(owner, name):
    def patch(wrapper):
        original = getattr(owner, name)
        setattr(owner, name, lambda *args: wrapper(original, *args))

    return patch


def _checksum(tensors):
    return zlib.crc32(b"".join(tensor.detach().numpy().tobytes() for tensor in tensors))


def trace(path):
    def note(kind, **facts):
        with path.open("a") as file:
            file.write(json.dumps({"kind": kind, "rank": _rank(), **facts}) + "\n")

    @_around(Training, "training_step")
    def _(original, module, update, *_):
        current["step"] = step = update.order.step + 1
        rows = [row for rows in update.order.packs.values() for row in rows]
        note("process", pids=[os.getpid(), *_children()])
        original(module, update)
        note(
            "update",
            step=step,
            ids=[module.task.row_name(row) for row in rows],
            chunking=update.batches[0].chunking,
            audio=_checksum(batch.pack.samples for batch in update.batches),
            masks=_checksum(mask for batch in update.batches for mask in batch.masks),
            lr=module.lr,
            weights=_checksum(module.network.parameters()),
        )

    @_around(validation, "_read")
    def _(original, row, rate):
        note("dev", id=row.id)
        return original(row, rate)

    @_around(SpeechTask, "judge")
    def _(original, task, counts):
        note("counts", counts=counts)
        return original(task, counts)


def _children():
    return [child.pid for child in torch.multiprocessing.active_children()]


def signal_after_update(step, number, whole_group=False):
    @_around(Training, "training_step")
    def _(original, *arguments):
        original(*arguments)
        if current["step"] == step and _rank() == 0:
            (os.killpg if whole_group else os.kill)(os.getpgrp(), number)


def kill_rank(rank, step):
    @_around(Training, "training_step")
    def _(original, *arguments):
        if current["step"] == step and _rank() == rank:
            os.kill(os.getpid(), signal.SIGKILL)
        original(*arguments)


def hold_after_update(step):
    @_around(Training, "training_step")
    def _(original, *arguments):
        if current["step"] == step:
            time.sleep(600)
        original(*arguments)


def kill_within_update(step, delay_seconds):
    """Wherever the update has got to by then, and at the latest when it ends."""

    @_around(Training, "training_step")
    def _(original, *arguments):
        killer = threading.Timer(delay_seconds, os.killpg, (0, signal.SIGKILL))
        if current["step"] >= step:
            killer.start()
        original(*arguments)
        if killer.ident:
            killer.join()


def kill_during_save(step, moment):
    """The moments are those between the writes of one validation, in their order."""

    def die_if(now):
        if now == moment and current["step"] == step:
            os.killpg(0, signal.SIGKILL)

    @_around(snapshots, "keep")
    def _(original, *arguments):
        die_if("logged")
        original(*arguments)
        die_if("snapshot")

    @_around(files, "flush_to_disk")
    def _(original, path):
        if path.name.endswith("last.ckpt") and moment == "half written":
            if current["step"] == step:
                os.truncate(path, path.stat().st_size // 2)
            die_if(moment)
        original(path)

    @_around(snapshots, "prune")
    def _(original, *arguments):
        die_if("renamed")
        original(*arguments)


def spoil_loss(rank, steps, kind="product"):
    """A sum leaves the gradient finite, and a product does not."""

    @_around(SpeechTask, "losses")
    def _(original, *arguments):
        losses = original(*arguments)
        if _rank() == rank and current["step"] in steps:
            return losses * torch.nan if kind == "product" else losses + torch.inf
        return losses


def spoil_weights(step):
    @_around(Training, "_attend")
    def _(original, module):
        if module.step == step:
            module.network.ctc.weight.data[0, 0] = torch.inf
        original(module)


def fill_disk(step, largest_bytes):
    @_around(Training, "_attend")
    def _(original, module):
        if module.step == step:
            resource.setrlimit(resource.RLIMIT_FSIZE, (largest_bytes, largest_bytes))
        original(module)


def lose_audio(step, folder):
    @_around(Training, "_attend")
    def _(original, module):
        if module.step == step:
            Path(folder).rename(f"{folder}.away")
        original(module)


def worsen_dev():
    @_around(SpeechTask, "judge")
    def _(original, *arguments):
        return original(*arguments)[0], current["step"]


def limit_memory(slots_by_rank):
    @_around(SpeechTask, "losses")
    def _(original, task, batch, fast):
        if len(batch.pack.samples) > slots_by_rank[_rank()] * task.network.grid.hop:
            raise torch.OutOfMemoryError
        return original(task, batch, fast)


def pause_after_update(step):
    """Until the parent has passed a signal on."""

    @_around(Training, "training_step")
    def _(original, module, *arguments):
        original(module, *arguments)
        if current["step"] == step:
            until(lambda: module._stop.number)
