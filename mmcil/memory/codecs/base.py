from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
from torch import Tensor

from mmcil.errors import UserError
from mmcil.registry import CODECS


class Codec(ABC):
    """Turns uint8 frames, ``[F, H, W, 3]``, into bytes and back.

    Attributes:
        name: Stored with each exemplar, which so opens under any later config.
        is_lossless: Whether frames come back unchanged, so that a condenser can ignore it.
    """

    name: ClassVar[str]
    is_lossless: ClassVar[bool] = False

    @abstractmethod
    def encode(self, frames: np.ndarray) -> bytes:
        """The same frames must give the same bytes."""

    @classmethod
    @abstractmethod
    def decode(cls, payload: bytes, shape: tuple[int, ...]) -> np.ndarray:
        """A new array of ``shape``. Raises ``ValueError`` if ``payload`` holds no such frames."""

    def imitate(self, frames: Tensor) -> Tensor:
        """A differentiable likeness of storing ``[F, 3, H, W]`` pixels, for its gradient alone."""
        return frames


def codec_named(name: str) -> type[Codec]:
    CODECS.import_from_location()
    for kind in CODECS.module_dict.values():
        if getattr(kind, 'name', None) == name:
            return kind
    raise UserError(
        f'The memory uses an unknown codec, {name!r}. '
        'Import the module that registers it, or upgrade mmcil.'
    )
