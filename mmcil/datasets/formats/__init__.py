"""The data root, and the kinds of file that it is made of. Nothing here needs PyTorch."""
