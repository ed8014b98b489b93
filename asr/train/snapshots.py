"""The weights that scored best on the dev set, and their average."""

import logging
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch

from asr.model.folder import Model, save_weights
from asr.model.network import Network
from asr.train.checkpoint import LAST, load_trained

log = logging.getLogger(__name__)

KEPT = 10


class Snapshot(NamedTuple):
    wer: float
    step: int
    path: Path


def ranked(run: Path) -> list[Snapshot]:
    """A training folder's snapshots, best first; the later one wins a tie."""
    found = []
    for path in run.glob("snapshots/step-*.safetensors"):
        with safetensors.safe_open(path, "pt") as file:
            facts = file.metadata()
        found.append(Snapshot(float(facts["wer"]), int(facts["step"]), path))
    return sorted(found, key=lambda snapshot: (snapshot.wer, -snapshot.step))


def keep_if_good(run: Path, network: Network, step: int, wer: float) -> None:
    path = run / "snapshots" / f"step-{step:07d}.safetensors"
    save_weights(path, network, {"wer": repr(wer), "step": str(step)})
    for snapshot in ranked(run)[KEPT:]:
        snapshot.path.unlink()


def average(run: Path, count: int) -> Model:
    """The mean of the `count` best snapshots of a run, finished or not."""
    model, best = load_trained(run / LAST), ranked(run)[:count]
    # In a short run, even the tenth best can date from before the model had learnt anything.
    chosen = [snapshot for snapshot in best if snapshot.wer <= 1.5 * best[0].wer + 1]
    if chosen:
        steps = ", ".join(map(str, sorted(snapshot.step for snapshot in chosen)))
        log.info("Averaging the weights of steps %s", steps)
        totals: dict[str, torch.Tensor] = {}
        for snapshot in chosen:
            for name, weight in safetensors.torch.load_file(snapshot.path).items():
                totals[name] = totals.get(name, 0) + weight.double()
        model.network.load_state_dict({name: total / len(chosen) for name, total in totals.items()})
    return model
