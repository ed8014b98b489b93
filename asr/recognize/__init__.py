"""The Python API: batch and streaming recognition."""
