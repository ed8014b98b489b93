"""What a training folder is to learn and on which machine: all that a rank needs to start."""

from pathlib import Path

import msgspec

from asr.files import write_json
from asr.train.config import TrainerConfig
from asr.train.language import LanguageJob
from asr.train.speech import SpeechJob

Job = SpeechJob | LanguageJob


def write_job(folder: Path, job: Job, machine: TrainerConfig) -> None:
    write_json(folder / "job.json", (job, machine))


def read_job(folder: Path) -> tuple[Job, TrainerConfig]:
    return msgspec.json.decode((folder / "job.json").read_bytes(), type=tuple[Job, TrainerConfig])
