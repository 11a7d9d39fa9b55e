import torch
from torch import Tensor

from mmcil.errors import require_count
from mmcil.extraction.base import Extractor
from mmcil.models.timm_networks import preprocessing_of, timm_network
from mmcil.registry import EXTRACTORS


@EXTRACTORS.register_module()
class FrameExtractor(Extractor):
    """The 2D stream: what any timm model gives its classifier, under its own preprocessing.

    Args:
        model: A timm name, such as ``resnet101.tv_in1k``.
        pretrained: True for timm's own weights, a Hugging Face repository, a file, or None.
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
        if size is not None:
            require_count('size', size)
        network = timm_network(model, pretrained)
        data = preprocessing_of(network)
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
