"""The ``mmcil`` command, one file a subcommand. PyTorch loads only once one runs."""
