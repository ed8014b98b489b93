"""Which device a name means on this machine."""

import torch

from asr.errors import UserError


def choose_device(name: str) -> torch.device:
    # The count alone includes GPUs whose driver is too old for this build, of which torch warns.
    gpus = torch.cuda.device_count() if name != "cpu" and torch.cuda.is_available() else 0
    usable = ["cpu", *(f"cuda:{number}" for number in range(gpus))]
    chosen = {"auto": usable[:2][-1], "cuda": "cuda:0", "gpu": "cuda:0"}.get(name, name)
    if chosen not in usable:
        raise UserError(f"no device {name!r} here; choose from auto, {', '.join(usable)}")
    return torch.device(chosen)
