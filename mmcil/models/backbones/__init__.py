"""MMAction2's backbones, with weights that load whole or not at all."""
