from copy import deepcopy

import torch
from mmaction.models import Recognizer2D
from mmengine.model import BaseModel
from torch import Tensor

from mmcil.memory.clip_layout import stretch, to_inputs
from mmcil.models.backbones.folding import fold_norms
from mmcil.models.backbones.still_frames import is_plain_resnet, still_maps
from mmcil.models.backbones.temporal_shift import use_channels_last
from mmcil.models.features import clip_features
from mmcil.models.layer_outputs import video_layout
from mmcil.runtime.precision import Precision


class FrozenRecognizer:
    """A fixed copy of a recognizer, as a differentiable function of pixels.

    Args:
        model: The recognizer, which is left as it is.
        precision: The number format in which its backbone runs.

    Attributes:
        pixel_std: Grey levels in one unit of the model's normalised input, ``[3, 1, 1]``.
        pixel_mean: The colour that is zero there, ``[3, 1, 1]``.
        takes_bgr: Whether the pipeline's pixels are BGR, and not RGB.
    """

    def __init__(self, model: BaseModel, precision: Precision) -> None:
        self._model = model = deepcopy(model).eval().requires_grad_(False)
        self.precision = precision
        fold_norms(model.backbone, precision.dtype)
        self._is_plain = (
            type(model) is Recognizer2D and not model.with_neck and is_plain_resnet(model.backbone)
        )
        if self._is_plain:
            use_channels_last(model.backbone)
            # A block that ran again in the backward pass would shift by another length.
            for module in model.backbone.modules():
                if hasattr(module, 'with_cp'):
                    module.with_cp = False
        preprocessor = model.data_preprocessor
        self.takes_bgr: bool = preprocessor.to_rgb
        ones = torch.ones(3, device=preprocessor.device)
        self.pixel_mean, self.pixel_std = (
            (values.flip(0) if self.takes_bgr else values).reshape(-1, 1, 1)
            for values in (
                getattr(preprocessor, 'mean', 0 * ones),
                getattr(preprocessor, 'std', ones),
            )
        )

    def features(self, clips: Tensor, length: int | None = None) -> Tensor:
        """``[N, C]`` features of ``[N, F, 3, H, W]`` pixels from 0 to 255.

        The F frames are first stretched to ``length``, as they are for replay.
        """
        model, length = self._model, length or clips.shape[1]
        is_one_clip = length == getattr(model.backbone, 'num_segments', length)
        with self.precision.autocast():
            if self._is_plain and is_one_clip and clips.shape[1] == 1:
                maps = still_maps(model.backbone, self._normalised(clips)[:, 0], length)
                return model.cls_head.frame_features(maps, length).mean(dim=1)
            return clip_features(model, self._normalised(stretch(clips, length)))

    def logits(self, features: Tensor) -> Tensor:
        return self._model.cls_head.classify(features)

    def grad_cam(self, frames: Tensor, label: Tensor, length: int) -> Tensor | None:
        """Where in ``[F, 3, H, W]`` pixels the model sees the class (Selvaraju et al., ICCV 2017).

        It is ``[T, h, w]`` on the backbone's last maps, or None for a backbone that gives no maps.
        """
        with self.precision.autocast():
            maps, arguments = self._model.extract_feat(
                self._normalised(stretch(frames, length)[None])
            )
        if not isinstance(maps, Tensor) or maps.ndim < 4:
            return None
        maps = maps.float().requires_grad_()
        (gradient,) = torch.autograd.grad(self._model.cls_head(maps, **arguments)[0, label], maps)
        maps, gradient = (video_layout(one, 1)[0] for one in (maps.detach(), gradient))
        return (gradient.mean(dim=(2, 3), keepdim=True) * maps).sum(dim=1).relu()

    def _normalised(self, clips: Tensor) -> Tensor:
        preprocessor = self._model.data_preprocessor
        return preprocessor.preprocess(list(to_inputs(clips, preprocessor.format_shape)), None)[0]
