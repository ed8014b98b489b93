"""Training checkpoints: tensors and plain values only, so they load with `weights_only=True`."""

import pickle
from pathlib import Path
from typing import Any

import msgspec
import torch

from asr.data.tokenizer import Tokenizer
from asr.errors import UserError
from asr.files import atomic
from asr.model.folder import Description, Model, assemble, describe, load_model, read_description
from asr.train.task import Task

LAST = "last.ckpt"


def save_checkpoint(path: Path, task: Task, step: int, optimizer: torch.optim.Optimizer) -> None:
    content = {
        "description": msgspec.to_builtins(task.description),
        "tokenizer": torch.frombuffer(bytearray(task.tokenizer.serialized), dtype=torch.uint8),
        "weights": task.network.state_dict(),
        "step": step,
        "optimizer": optimizer.state_dict(),
    }
    with atomic(path) as scratch, scratch.open("wb") as file:
        torch.save(content, file)


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except (RuntimeError, pickle.UnpicklingError):
        content = None
    if not (
        isinstance(content, dict) and {"description", "tokenizer", "weights"} <= content.keys()
    ):
        raise UserError(
            f"{path}: damaged, or not a checkpoint of dcconv-asr; give a model folder or a {LAST}"
        )
    return content


def restore(path: Path, task: Task) -> tuple[int, dict[str, Any]]:
    """Load a checkpoint's weights into `task`; return its step and its optimiser's state."""
    content = read_checkpoint(path)
    if content["tokenizer"].numpy().tobytes() != task.tokenizer.serialized:
        raise UserError(f"{path}: was trained with another tokenizer; choose another exp=")
    task.network.load_state_dict(content["weights"])
    return content["step"], content["optimizer"]


def trained_description(path: Path) -> Description:
    if path.is_file():
        return describe(read_checkpoint(path)["description"], path)
    return read_description(path)


def load_trained(path: Path) -> Model:
    """The model in a model folder or in a training checkpoint."""
    if not path.is_file():
        return load_model(path)
    content = read_checkpoint(path)
    tokenizer = Tokenizer(content["tokenizer"].numpy().tobytes())
    return assemble(describe(content["description"], path), tokenizer, content["weights"], path)
