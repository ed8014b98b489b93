"""The Lightning module, its data, checkpoints and averaging."""
