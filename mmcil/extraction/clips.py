from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from mmcil.errors import require_choice, require_count
from mmcil.extraction.base import Extractor
from mmcil.models.weights import fetch_weights, load_weights
from mmcil.registry import EXTRACTORS, MODELS
from mmcil.runtime.tensor_files import read_weights


@EXTRACTORS.register_module()
class ClipExtractor(Extractor):
    """The 3D stream: any MMAction2 backbone's output, averaged over a short clip.

    Args:
        backbone: Its config.
        pretrained: A checkpoint of it, or of a recognizer that has it. None is random weights.
        rows: Clips in a video.
        clip_len: Frames in a clip.
        frame_interval: The step between them.
        size: Pixels a side.
        format_shape: ``'NCHW'`` for a backbone that takes frames, as TSM does.
        mean: Of the red, green and blue values that it was trained on.
        std: Likewise.
    """

    def __init__(
        self,
        backbone: Mapping[str, Any],
        pretrained: str | None,
        rows: int = 20,
        clip_len: int = 16,
        frame_interval: int = 1,
        size: int = 224,
        format_shape: str = 'NCTHW',
        mean: Sequence[float] = (123.675, 116.28, 103.53),
        std: Sequence[float] = (58.395, 57.12, 57.375),
    ) -> None:
        require_count('size', size)
        require_choice('format_shape', format_shape, 'NCTHW', 'NCHW')
        if backbone.get('pretrained') or 'Pretrained' in str(backbone.get('init_cfg')):
            raise ValueError('`backbone` would load weights unchecked. Name them beside it.')
        super().__init__(rows, clip_len, frame_interval, size * 256 // 224, (size, size), mean, std)
        self.format_shape = format_shape
        self.backbone = MODELS.build(backbone)
        if pretrained is not None:
            weights = read_weights(fetch_weights(pretrained))
            inner = {
                name.removeprefix('backbone.'): tensor
                for name, tensor in weights.items()
                if name.startswith('backbone.')
            }
            load_weights(self.backbone, inner or weights, pretrained)

    def encode(self, clips: Tensor) -> Tensor:
        inputs = clips if self.format_shape == 'NCTHW' else clips.transpose(1, 2).flatten(0, 1)
        pooled = _pool(self.backbone(inputs))
        return pooled.unflatten(0, (len(clips), -1)).mean(dim=1)


def _pool(output: Any) -> Tensor:
    """To ``[N, D]``. SlowFast gives two pathways, and MViT a map and a token for each stage."""
    if not isinstance(output, Tensor):
        return torch.cat([_pool(part) for part in output if part is not None], dim=1)
    if output.ndim == 3:  # [N, tokens, C]
        return output.mean(dim=1)
    return output.reshape(*output.shape[:2], -1).mean(dim=2)
