import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from mmcil.errors import UserError, require_amount, require_count, require_names, require_path
from mmcil.models.backbones.trend import with_trend
from mmcil.models.encoders.activation_cache import ActivationCache
from mmcil.models.encoders.files import XCLIP, EncoderFiles
from mmcil.models.encoders.motion_adapter import MotionAdapter
from mmcil.models.encoders.towers import TextTower, VisionTower
from mmcil.registry import MODELS
from mmcil.structures import TaskAware, TaskContext


@MODELS.register_module()
class VideoTextEncoder(nn.Module, TaskAware):
    """X-CLIP (Ni et al., ECCV 2022), CLIP or SigLIP, frozen. It gives ``[N * T, C]``.

    A checkpoint holds the digest of the encoder's files, and none of its weights.

    Args:
        source: A Hugging Face repository, or a folder with its ``config.json``,
            ``model.safetensors`` and ``tokenizer.json``.
        revision: The repository's. A tested repository has a fixed one by default.
        num_segments: The frames of a clip.
        trend: Above 0 it gives C more channels, weighted by this: each feature's slope over time.
        prompts: The sentences in which the text side reads a class's name, which replaces ``{}``.
        adapter: Arguments of a ``MotionAdapter``, which is then all that trains.
        cache_mb: Room on each rank for the encoder's outputs, while a run has an adapter.
    """

    digest: Tensor

    def __init__(
        self,
        source: str = XCLIP,
        revision: str | None = None,
        num_segments: int = 8,
        trend: float = 0.0,
        prompts: Sequence[str] = ('{}', 'a person {}'),
        adapter: Mapping[str, Any] | None = None,
        cache_mb: int = 4000,
    ) -> None:
        require_path('source', source)
        require_amount('trend', trend)
        require_count('num_segments', num_segments, minimum=2 if trend else 1)
        require_count('cache_mb', cache_mb, minimum=0)
        require_names('prompts', prompts)
        if not all('{}' in prompt for prompt in prompts):
            raise ValueError("each of `prompts` needs a {} for the class's name.")
        super().__init__()
        self.num_segments, self.trend, self.prompts = num_segments, trend, prompts
        self.files = EncoderFiles.find(source, revision)
        self.tower = VisionTower(self.files, num_segments)
        self.adapter: MotionAdapter | None = None
        if adapter is not None:
            shape = self.tower.width, self.tower.patches, num_segments
            self.adapter = MotionAdapter(*shape, **adapter)
            if self.adapter.blocks[-1] > len(self.tower.blocks):
                raise ValueError(f'the encoder has only {len(self.tower.blocks)} `blocks`.')
        self._cache_bytes = cache_mb * 10**6
        self._cache: ActivationCache | None = None
        self.encodes_frames_alone = not (self.tower.mixes_frames or self.adapter)
        self.clip_frames = num_segments if trend or not self.encodes_frames_alone else None
        self.register_buffer('digest', torch.tensor(list(self.files.digest.encode())).byte())
        self.register_state_dict_post_hook(_without_tower)

    def forward(self, frames: Tensor) -> Tensor:
        return self.over_time(self.encode_frames(frames))

    def encode_frames(self, frames: Tensor) -> Tensor:
        if self.adapter is None:
            return self.tower(frames)
        if self._cache is None:
            features, changes = self._frozen_part(frames)
        else:
            features, changes = self._cache(
                self._frozen_part, frames.unflatten(0, (-1, self.num_segments))
            )
        return torch.cat([features.float(), self.adapter(changes).flatten(0, 1).float()], dim=1)

    def over_time(self, features: Tensor) -> Tensor:
        return with_trend(features, self.num_segments, self.trend)

    @torch.no_grad()
    def directions_of(self, names: Sequence[str]) -> Tensor:
        """``[names, C]``: a clip's feature times a row is how well that name describes the clip."""
        texts = [
            [prompt.replace('{}', as_words(name)) for prompt in self.prompts] for name in names
        ]
        vectors = normalize(torch.stack([self._text_tower(one).mean(dim=0) for one in texts]))
        if isinstance(projection := self.tower.projection, nn.Linear):
            vectors = vectors @ projection.weight.cpu()
        width = self.tower.width + (self.adapter.out_channels if self.adapter else 0)
        return pad(vectors, (0, width * (2 if self.trend else 1) - self.tower.width))

    def begin_task(self, context: TaskContext) -> None:
        if self._cache is None and self._cache_bytes:
            self._cache = ActivationCache(self._cache_bytes)
        given = context.model.data_preprocessor
        for name, own in dict(mean=self.tower.mean, std=self.tower.std).items():
            found = getattr(given, name, torch.zeros(3)).flatten().cpu()
            if not found.allclose(torch.tensor(own), atol=0.1):
                rounded = ','.join(f'{one:.6g}' for one in own)
                raise UserError(
                    f'{self.files.source} was trained on other pixel values. '
                    f'Set `model.data_preprocessor.{name}=[{rounded}]`.'
                )

    def _frozen_part(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        assert self.adapter is not None
        features, patches = self.tower.tapped(frames, self.adapter.blocks)
        return features, self.adapter.changes(patches.unflatten(0, (-1, self.num_segments)))

    @cached_property
    def _text_tower(self) -> TextTower:
        return TextTower(self.files)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        if (stored := state_dict.get(prefix + 'digest')) is not None:
            self.files.require_digest(bytes(stored.tolist()).decode(errors='replace'))
        state_dict.update(self.tower.state_dict(prefix=prefix + 'tower.'))
        super()._load_from_state_dict(state_dict, prefix, *args)


def _without_tower(module: nn.Module, state: dict[str, Any], prefix: str, meta: Mapping) -> None:
    for name in [name for name in state if name.startswith(prefix + 'tower.')]:
        del state[name]


def as_words(name: str) -> str:
    """``ApplyEyeMakeup`` and ``apply_eye_makeup`` are both ``apply eye makeup``."""
    parted = re.sub(r'(?<=[a-z])(?=[A-Z])', ' ', name).replace('_', ' ')
    return ' '.join(parted.lower().split())
