"""Backbones and growing heads for MMAction2's stock recognizers."""

import mmcil.compat  # noqa: F401
