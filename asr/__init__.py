"""One speech recogniser for streaming and offline use. Start with `asr.load(folder)`."""

from typing import TYPE_CHECKING

from asr.errors import UserError

if TYPE_CHECKING:
    from asr.recognize.recognizer import load

__version__ = "0.1.0"
__all__ = ["UserError", "load"]


def __getattr__(name: str) -> object:
    """Import torch only for those who load a model."""
    if name != "load":
        raise AttributeError(f"module 'asr' has no attribute {name!r}")
    from asr.recognize.recognizer import load

    return load
