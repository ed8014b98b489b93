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

from asr.errors import UserError
from asr.files import write_json
from asr.recognize.recognizer import choose_device
from asr.train.checkpoint import LAST, restore
from asr.train.config import TrainerConfig
from asr.train.data import TrainingData
from asr.train.language import LanguageJob, LanguageTask
from asr.train.logs import METRICS, CsvLog, ProgressReport
from asr.train.module import Training
from asr.train.speech import SpeechJob, SpeechTask
from asr.train.step import has_fast_path

log = logging.getLogger(__name__)

Job = SpeechJob | LanguageJob


def train(job: Job, machine: TrainerConfig, folder: Path) -> None:
    """Train into `folder`, continuing from its checkpoint if it has one."""
    write_json(folder / "job.json", (job, machine))
    if machine.devices == 1:
        fit(folder)
    # Lightning starts the other devices by running the command again, so give it one of its own.
    elif subprocess.run([sys.executable, "-m", __name__, folder], check=False).returncode:
        raise UserError(f"{folder}: training stopped; the cause is above, and a rerun resumes")


def fit(folder: Path) -> None:
    saved = (folder / "job.json").read_bytes()
    job, machine = msgspec.json.decode(saved, type=tuple[Job, TrainerConfig])
    torch.manual_seed(job.config.seed if isinstance(job, SpeechJob) else job.seed)
    task = SpeechTask(job) if isinstance(job, SpeechJob) else LanguageTask(job)
    step, optimizer_state = 0, None
    if (folder / LAST).exists():
        step, optimizer_state = restore(folder / LAST, task)
        log.info("Resuming after update %d", step)
    else:
        task.initialise()
    device = choose_device(machine.accelerator)
    data = TrainingData(task, machine, step, machine.fast and has_fast_path(task.network, device))
    if data.steps:
        _run_lightning(Training(data, folder, optimizer_state), device)


def _run_lightning(module: Training, device: torch.device) -> None:
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", module="lightning")
    trainer = lightning.Trainer(
        accelerator=device.type,
        devices=module.data.machine.devices,
        max_epochs=1,
        logger=[
            CsvLog(module.folder / METRICS, module.task, module.step),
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
