"""The network and the folder that stores it, in plain PyTorch."""
