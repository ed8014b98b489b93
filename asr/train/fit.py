"""One training run, from its job description to its checkpoints."""

import logging
import subprocess
import sys
import warnings
from pathlib import Path

import lightning
import msgspec
import torch
from lightning.pytorch.loggers import TensorBoardLogger

from asr.data.index import Index
from asr.data.manifest import read_manifest
from asr.data.schedule import Schedule
from asr.data.tokenizer import Tokenizer
from asr.errors import UserError
from asr.files import write_json
from asr.model.folder import FORMAT, Description, Model
from asr.model.network import Network
from asr.recognize.recognizer import choose_device
from asr.train.checkpoint import LAST, load_trained, read_checkpoint
from asr.train.config import TrainerConfig, TrainingConfig
from asr.train.data import TrainingData
from asr.train.logs import METRICS, CsvLog, ProgressReport
from asr.train.module import Training
from asr.train.start import fit_statistics, transfer_weights
from asr.train.step import has_fast_path

log = logging.getLogger(__name__)


class Job(msgspec.Struct, frozen=True):
    config: TrainingConfig
    machine: TrainerConfig
    index: str
    tokenizer: str
    dev: list[str]  # manifests
    init: str | None  # a model folder or a checkpoint


def train(job: Job, folder: Path) -> None:
    """Train into `folder`, continuing from its checkpoint if it has one."""
    write_json(folder / "job.json", job)
    if job.machine.devices == 1:
        fit(folder)
    # Lightning starts the other devices by running the command again, so give it one of its own.
    elif subprocess.run([sys.executable, "-m", __name__, folder], check=False).returncode:
        raise UserError(f"{folder}: training stopped; the cause is above, and a rerun resumes")


def fit(folder: Path) -> None:
    job = msgspec.json.decode((folder / "job.json").read_bytes(), type=Job)
    config, machine = job.config, job.machine
    index, tokenizer = Index(Path(job.index)), Tokenizer.load(Path(job.tokenizer))
    schedule = Schedule(
        index,
        config.model.grid,
        config.augment.speeds,
        config.optim.update_seconds,
        config.max_seconds,
        config.seed,
    )
    if (folder / LAST).exists():
        model, saved = load_trained(folder / LAST), read_checkpoint(folder / LAST)
        if model.tokenizer.fingerprint != tokenizer.fingerprint:
            raise UserError(f"{folder / LAST}: trained with another tokenizer; use a new exp=")
        log.info("Resuming after update %d", saved["step"])
    else:
        model, saved = _new_model(job, tokenizer, index, schedule), {}
    device = choose_device(machine.accelerator)
    fast = machine.fast and has_fast_path(model.network, device)
    data = TrainingData(index, tokenizer, schedule, config, machine, saved.get("step", 0), fast)
    if data.first_step < data.total_steps:
        dev = [row for manifest in job.dev for row in read_manifest(Path(manifest))]
        module = Training(model, config, machine, data, dev, folder, saved.pop("optimizer", None))
        _run_lightning(module, device)


def _new_model(job: Job, tokenizer: Tokenizer, index: Index, schedule: Schedule) -> Model:
    torch.manual_seed(job.config.seed)
    network = Network(job.config.model, len(tokenizer.pieces))
    longest_seconds = schedule.longest_seconds
    if job.init is None:
        fit_statistics(network, index, schedule)
    else:
        trained = load_trained(Path(job.init))
        same_tokens = trained.tokenizer.fingerprint == tokenizer.fingerprint
        transfer_weights(network, trained.network, same_tokens)
        longest_seconds = max(longest_seconds, trained.description.longest_seconds)
    description = Description(
        format=FORMAT,
        model=job.config.model,
        chunking=job.config.chunking,
        longest_seconds=longest_seconds,
    )
    return Model(network, tokenizer, description)


def _run_lightning(module: Training, device: torch.device) -> None:
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", module="lightning")
    trainer = lightning.Trainer(
        accelerator=device.type,
        devices=module.machine.devices,
        max_epochs=1,
        logger=[
            CsvLog(module.folder / METRICS, module.step),
            TensorBoardLogger(module.folder, "", "tensorboard", default_hp_metric=False),
        ],
        callbacks=[ProgressReport(module)],
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        use_distributed_sampler=False,
    )
    trainer.fit(module, datamodule=module.data)


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("asr").setLevel(logging.INFO)
    fit(Path(sys.argv[1]))
