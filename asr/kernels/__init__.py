"""Triton and numba code, each beside the plain definition that it must equal."""
