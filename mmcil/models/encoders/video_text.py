"""A public video-text encoder as a backbone, whose last blocks or adapter for motion may train."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from mmengine.dist import get_world_size
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from mmcil.errors import (
    UserError,
    require_amount,
    require_choice,
    require_count,
    require_names,
    require_path,
)
from mmcil.frozen.nonsense import blank_pictures
from mmcil.models.encoders.files import XCLIP, EncoderFiles
from mmcil.models.encoders.motion import HISTOGRAM_CHANNELS, MotionAdapter, motion_histograms
from mmcil.models.encoders.towers import TextTower, VisionTower, is_watched
from mmcil.models.layer_outputs import is_whole_pass
from mmcil.models.timm_frames import with_trend
from mmcil.models.weights import BackboneFacts
from mmcil.registry import MODELS
from mmcil.runtime.console import warn
from mmcil.runtime.ranks import on_main_rank
from mmcil.runtime.tensors import digest, read_tensor_file, write_tensor_file
from mmcil.structures import TaskAware, TaskContext

_Activations = tuple[Tensor, ...]


class ActivationCache:
    """What a frozen network gave for each clip, by its weights and the clip's pixels.

    Args:
        max_bytes: Once it holds so much, further clips are encoded each time.
        folder: Has a file for each clip, which ranks and runs share. None keeps them in RAM.

    Attributes:
        is_open: Whether a run has begun to use it. Predicting and exporting never do.
    """

    def __init__(self, max_bytes: int, folder: str | None = None) -> None:
        self._max_bytes = self._room = max_bytes
        self._folder = None if folder is None else Path(folder).expanduser().absolute()
        self._known: dict[str, _Activations] = {}
        self._weights = ''
        self.is_open = False

    def __deepcopy__(self, memo: object) -> 'ActivationCache':
        """A teacher shares it, since its network is mostly the same."""
        return self

    def open(self) -> None:
        """Every rank calls it as a task begins."""
        self.is_open = self._max_bytes > 0
        if (folder := self._folder) is not None:
            used = on_main_rank(lambda: sum(file.stat().st_size for file in folder.glob('*.clip')))
            self._room = max(self._max_bytes - used, 0) // get_world_size()

    def __call__(
        self, encode: Callable[[Tensor], _Activations], clips: Sequence[Tensor], weights: str
    ) -> _Activations:
        """``weights`` names those that ``encode`` has now. RAM drops what others gave."""
        if weights != self._weights and self._folder is None:
            self._weights, self._known, self._room = weights, {}, self._max_bytes
        found = [self._of(encode, clip, digest((weights, clip.shape), [clip])) for clip in clips]
        return tuple(torch.cat(parts).to(clips[0].device) for parts in zip(*found, strict=True))

    def _of(
        self, encode: Callable[[Tensor], _Activations], clip: Tensor, name: str
    ) -> _Activations:
        path = self._folder and self._folder / f'{name}.clip'
        with suppress(KeyError, UserError):  # A file that is missing or damaged is made anew.
            return read_tensor_file(path) if path else self._known[name]
        # Alone and in float32, so that a resumed run gets the same wherever it first meets it.
        with torch.autocast(clip.device.type, enabled=False):
            found = tuple(part.cpu() for part in encode(clip))
        had_room = self._room >= 0
        self._room -= sum(part.nbytes for part in found)
        if self._room < 0:
            if had_room:
                warn(
                    '`model.backbone.cache_mb` is used up, so further clips are encoded each time.'
                )
        elif path:
            write_tensor_file(path, found, shared=True)
        else:
            self._known[name] = found
        return found


@MODELS.register_module()
class VideoTextEncoder(nn.Module, TaskAware):
    """X-CLIP (Ni et al., ECCV 2022), CLIP or SigLIP, frozen by default. It gives ``[N * T, C]``.

    A checkpoint holds the digest of the encoder's files. Of the weights in ``tower``, it holds
    only those that training or a plug-in has changed or added.

    Args:
        source: A Hugging Face repository, or a folder with its ``config.json``,
            ``model.safetensors`` and ``tokenizer.json``.
        revision: The repository's. A tested repository has a fixed one by default.
        num_segments: The frames of a clip.
        trend: Above 0 it gives C more channels, weighted by this: each feature's slope over time.
        prompts: The sentences in which the text side reads a class's name, which replaces ``{}``.
        adapter: Arguments of a ``MotionAdapter``, which trains while the encoder does not.
        cache_mb: Room for the outputs of the fixed layers, while an adapter or the last blocks
            train: in the RAM of each rank, or in all of ``cache_folder``.
        cache_folder: Keeps those outputs on disk, where runs share them.
        trained_blocks: So many of the last blocks train, with the layers after them.
        motion: Give 600 more channels, which say how the clip's pixels move. Nothing trains them.
        amp: While none of the encoder's weights train, multiply in 16 bits where that is faster: in
            float16 on a GPU, and in bfloat16 on a processor that has instructions for it.

    Attributes:
        tower: The vision side. Its ``blocks`` are a list of layers, and a token has ``width``
            channels. Below its ``network``, layers are named as in the published weights.
        encodes_frames_alone: Whether a frame's feature is the same in any clip, so that a timeline
            may share it among windows.
        clip_frames: The frames that a clip must have, or None.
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
        cache_folder: str | None = None,
        trained_blocks: int = 0,
        motion: bool = False,
        amp: bool = False,
    ) -> None:
        require_path('source', source)
        require_amount('trend', trend)
        require_count('num_segments', num_segments, minimum=2 if trend or motion else 1)
        require_choice('motion', motion, True, False)
        require_choice('amp', amp, True, False)
        require_count('cache_mb', cache_mb, minimum=0)
        require_count('trained_blocks', trained_blocks, minimum=0)
        if cache_folder is not None:
            require_path('cache_folder', cache_folder)
            if not cache_mb or (adapter is None) == (not trained_blocks):
                raise ValueError(
                    '`cache_folder` needs `cache_mb` above 0, and either an `adapter` or '
                    '`trained_blocks`. Set `cache_folder=None`.'
                )
        require_names('prompts', prompts)
        if not all('{}' in prompt for prompt in prompts):
            raise ValueError("each of `prompts` needs a {} for the class's name.")
        if adapter is not None and type(self).encode_tokens is not VideoTextEncoder.encode_tokens:
            raise ValueError(f'an `adapter` would pass {type(self).__name__} by. Remove it.')
        super().__init__()
        self.num_segments, self.trend, self.prompts = num_segments, trend, prompts
        self.motion, self.amp = motion, amp
        self.files = EncoderFiles.find(source, revision)
        self.tower = VisionTower(self.files, num_segments)
        self.trained_blocks = trained_blocks
        self._fixed_blocks = len(self.tower.blocks) - trained_blocks
        if self._fixed_blocks < 0:
            raise ValueError(f'`trained_blocks` can be {len(self.tower.blocks)} at most.')
        if trained_blocks:
            # The file's weights are not aligned, so they would round unlike a teacher's copy.
            self.tower = deepcopy(self.tower).requires_grad_(True)
            self.tower.network.first_layers(self._fixed_blocks).requires_grad_(False)
        self.adapter: MotionAdapter | None = None
        if adapter is not None:
            shape = self.tower.width, self.tower.patches, num_segments
            self.adapter = MotionAdapter(*shape, **adapter)
            if self.adapter.blocks[-1] > len(self.tower.blocks):
                raise ValueError(f'the encoder has only {len(self.tower.blocks)} `blocks`.')
        self.frame_channels = self.tower.width + (self.adapter.out_channels if self.adapter else 0)
        self.out_channels = _out_channels(self.tower.width, self.adapter, trend, motion)
        self._cache = ActivationCache(cache_mb * 10**6, cache_folder)
        self.encodes_frames_alone = not (self.tower.mixes_frames or self.adapter or motion)
        self.clip_frames = num_segments if trend or not self.encodes_frames_alone else None
        self.register_buffer('digest', torch.tensor(list(self.files.digest.encode())).byte())

    @classmethod
    def describe(cls, **config: Any) -> BackboneFacts:
        """What a backbone of these arguments takes and gives. It loads no weights."""
        require_path('source', source := config.get('source', XCLIP))
        settings = EncoderFiles.find(source, config.get('revision')).settings
        width, adapter = settings.vision.hidden_size, config.get('adapter')
        if adapter is not None:
            shape = width, settings.vision.patches, config.get('num_segments', 8)
            adapter = MotionAdapter(*shape, **adapter)
        motion = bool(config.get('motion'))
        channels = _out_channels(width, adapter, config.get('trend', 0), motion)
        return BackboneFacts(channels, settings.mean, settings.std, motion * HISTOGRAM_CHANNELS)

    def forward(self, frames: Tensor) -> Tensor:
        features = self.over_time(self.encode_frames(frames))
        if not self.motion:
            return features
        with torch.autocast(frames.device.type, enabled=False):
            moves = motion_histograms(frames.unflatten(0, (-1, self.num_segments)))
        return torch.cat([features, moves.repeat_interleave(self.num_segments, dim=0)], dim=1)

    def encode_frames(self, frames: Tensor) -> Tensor:
        if self.adapter is None:
            if not self.trained_blocks:
                return self.tower.in_16_bits(frames) if self.amp else self.tower(frames)
            return self.encode_tokens(self._fixed_tokens(frames))
        if self._is_cached(frames, self.tower):
            weights = f'{self.tower.fingerprint(self.tower)} {self.adapter.blocks}'
            clips = frames.split(self.num_segments)
            features, changes = self._cache(self._tower_outputs, clips, weights)
        else:
            features, changes = self._tower_outputs(frames)
        return torch.cat([features.float(), self.adapter(changes).flatten(0, 1).float()], dim=1)

    def encode_tokens(self, tokens: Tensor) -> Tensor:
        """From the fixed blocks' ``[N * T, tokens, width]`` to ``[N * T, width]`` features.

        It runs the ``trained_blocks``. A subclass may change the tokens, or add more at their end.
        """
        blocks, length, stills = self.tower.blocks[self._fixed_blocks :], self.num_segments, []
        inner = (layer for block in blocks for layer in block.children())
        if self._is_cached(tokens) and len(tokens) % length == 0 and not is_watched(*inner):
            # A still costs one frame.
            stills = [all(map(clip[0].equal, clip[1:])) for clip in tokens.split(length)]
        return self.tower.finish(tokens, self._fixed_blocks, stills)

    def encode_stills(self, frames: Tensor, length: int) -> Tensor:
        """``[N * length, C]`` of ``[N, 3, H, W]`` frames that each fill a clip. Without adapter."""
        features = self.over_time(self.tower.of_stills(frames).repeat_interleave(length, dim=0))
        return pad(features, (0, self.motion * HISTOGRAM_CHANNELS))

    def over_time(self, features: Tensor) -> Tensor:
        return with_trend(features, self.num_segments, self.trend)

    @torch.no_grad()
    def directions_of(self, names: Sequence[str]) -> Tensor:
        """``[names, C]``: a clip's feature times a row is how well that name describes the clip."""
        texts = [
            [prompt.replace('{}', as_words(name)) for prompt in self.prompts] for name in names
        ]
        text_tower = TextTower(self.files)
        vectors = normalize(torch.stack([text_tower(sentences).mean(dim=0) for sentences in texts]))
        vectors = text_tower.as_directions(vectors)
        return pad(vectors, (0, self.out_channels - self.tower.width))

    @torch.no_grad()
    def blank_features(self) -> Tensor:
        """``[N, width]``: what the tower makes of stills that show nothing."""
        settings = self.files.settings
        mean, std = (torch.tensor(own)[:, None, None] for own in (settings.mean, settings.std))
        frames = ((blank_pictures(self.tower.size) - mean) / std).to(self.digest.device)
        return self.tower.of_stills(frames)

    def begin_task(self, context: TaskContext) -> None:
        self._cache.open()
        # A head checks the features that it gets, but the names reach it before any does.
        head: Any = getattr(context.model, 'cls_head', None)
        if getattr(head, 'names', None) is not None and head.in_channels != self.out_channels:
            raise UserError(
                f'`model.cls_head.in_channels` is {head.in_channels}, and the encoder gives '
                f'{self.out_channels} channels. Leave it out.'
            )
        given, settings = context.model.data_preprocessor, self.files.settings
        for name, own in dict(mean=settings.mean, std=settings.std).items():
            found = getattr(given, name, torch.zeros(3)).flatten().cpu()
            if not found.allclose(torch.tensor(own), atol=0.1):
                rounded = ','.join(f'{value:.6g}' for value in own)
                raise UserError(
                    f'{self.files.source} was trained on other pixel values. '
                    f'Set `model.data_preprocessor.{name}=[{rounded}]`, or leave it out.'
                )

    def _is_cached(self, inputs: Tensor, *layers: nn.Module) -> bool:
        tensors = (inputs, *(weight for layer in layers for weight in layer.parameters()))
        needs_gradient = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
        return self._cache.is_open and not (needs_gradient or is_whole_pass())

    def _fixed_tokens(self, frames: Tensor) -> Tensor:
        """The fixed blocks see a clip once, and a still costs one frame."""
        tower, fixed, length = self.tower, self._fixed_blocks, self.num_segments
        layers = tower.network.first_layers(fixed)
        # Where frames are encoded alone, a clip may have any length.
        if not self._is_cached(frames, layers) or len(frames) % length or is_watched(layers):
            return tower.begin(frames, fixed)
        clips = [
            clip[:1] if all(map(clip[0].equal, clip[1:])) else clip for clip in frames.split(length)
        ]
        (tokens,) = self._cache(
            lambda clip: (tower.begin(clip, fixed, [len(clip) == 1]),),
            clips,
            tower.fingerprint(layers),
        )
        return torch.cat(
            [own.expand(length, -1, -1) for own in tokens.split(list(map(len, clips)))]
        )

    def _tower_outputs(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        assert self.adapter is not None
        features, patches = self.tower.tapped(frames, self.adapter.blocks)
        return features, self.adapter.changes(patches.unflatten(0, (-1, self.num_segments)))

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        if (stored := state_dict.get(prefix + 'digest')) is not None:
            self.files.require_digest(bytes(stored.tolist()).decode(errors='replace'))
        super()._load_from_state_dict(state_dict, prefix, *args)


def _out_channels(width: int, adapter: MotionAdapter | None, trend: float, motion: bool) -> int:
    of_a_frame = width + (adapter.out_channels if adapter else 0)
    return of_a_frame * (2 if trend else 1) + (HISTOGRAM_CHANNELS if motion else 0)


def as_words(name: str) -> str:
    """``ApplyEyeMakeup`` and ``apply_eye_makeup`` are both ``apply eye makeup``."""
    parted = re.sub(r'(?<=[a-z])(?=[A-Z])', ' ', name).replace('_', ' ')
    return ' '.join(parted.lower().split())
