from pathlib import Path

import torch
from torch import Tensor

from mmcil.errors import UserError, did_you_mean, require_count
from mmcil.extraction.base import Extractor
from mmcil.registry import EXTRACTORS


@EXTRACTORS.register_module()
class FrameExtractor(Extractor):
    """The 2D stream: what any timm model gives its classifier, under its own preprocessing.

    Args:
        model: A timm name, such as ``resnet101.tv_in1k``.
        pretrained: True for its weights on Hugging Face, a file, or None for random ones.
        rows: Frames in a video.
        size: Pixels a side, in place of the model's own.
    """

    def __init__(
        self,
        model: str,
        pretrained: bool | str | None = True,
        rows: int = 20,
        size: int | None = None,
    ) -> None:
        # Seconds that only extraction should spend.
        import timm

        if not model.startswith(('hf-hub:', 'hf_hub:')) and not timm.is_model(model):
            raise ValueError(
                f'timm has no model {model!r}.{did_you_mean(model, timm.list_models())}'
            )
        if size is not None:
            require_count('size', size)
        file = (
            dict(file=str(Path(pretrained).expanduser())) if isinstance(pretrained, str) else None
        )
        try:
            network = timm.create_model(
                model, pretrained=bool(pretrained), pretrained_cfg_overlay=file, num_classes=0
            )
        except Exception as error:  # From the hub's HTTP library of the day, or from any loader.
            raise UserError(
                f'Cannot load the weights of {model} ({type(error).__name__}: '
                f'{" ".join(str(error).split())[:300]}). Check the name and the network, '
                'or give a file of its weights as `pretrained`.'
            ) from error
        data = timm.data.resolve_model_data_config(network)
        height, width = (size, size) if size else data['input_size'][1:]
        super().__init__(
            rows,
            clip_len=1,
            frame_interval=1,
            short_side=int(max(height, width) / min(data['crop_pct'], 1)),
            crop_size=(height, width),
            mean=[255 * value for value in data['mean']],
            std=[255 * value for value in data['std']],
            interpolation=data['interpolation'],
        )
        self.network = network

    def encode(self, clips: Tensor) -> Tensor:
        return self.network(clips.squeeze(2).contiguous(memory_format=torch.channels_last))
