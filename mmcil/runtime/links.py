"""Symbolic links that lead nowhere."""

import os
from pathlib import Path

from mmcil.errors import UserError


def require_no_dead_link(path: str | os.PathLike[str]) -> None:
    """Stop if ``path`` is missing because it, or a folder above it, is such a link."""
    for place in (Path(path), *Path(path).parents):
        if os.path.exists(place):
            return
        if os.path.islink(place):
            raise UserError(
                f'{place} is a dead link, to {os.readlink(place)}. '
                'Point it at the new place, as with `ln -sfn NEW_PLACE LINK`.'
            )
