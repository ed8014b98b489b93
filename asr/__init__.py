"""One speech recogniser for streaming and offline use."""

__version__ = "0.1.0"
