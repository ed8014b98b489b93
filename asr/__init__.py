"""One speech recogniser for streaming and offline use. Start with `asr.load(folder)`."""

import os
from typing import TYPE_CHECKING

from asr.errors import UserError

if TYPE_CHECKING:
    from asr.recognize.loading import load

__version__ = "0.1.0"
__all__ = ["UserError", "load"]

# ONNX Runtime's wheels report their use to Microsoft unless this is set before they load, and
# Lightning's dependencies may load them too.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def __getattr__(name: str) -> object:
    """Import torch only for those who load a model."""
    if name != "load":
        raise AttributeError(f"module 'asr' has no attribute {name!r}")
    from asr.recognize.loading import load

    return load
