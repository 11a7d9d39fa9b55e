from copy import deepcopy

import torch
from mmengine.model import BaseModel
from torch import Tensor

from mmcil.memory.clip_layout import to_inputs
from mmcil.models.features import clip_features
from mmcil.runtime.precision import Precision


class FrozenRecognizer:
    """A fixed copy of a recognizer, as a differentiable function of pixels.

    Attributes:
        precision: The number format in which its backbone runs.
        pixel_std: Grey levels in one unit of the model's normalised input, ``[3, 1, 1]``.
    """

    def __init__(self, model: BaseModel, precision: Precision) -> None:
        self._model = deepcopy(model).eval().requires_grad_(False)
        self.precision = precision
        preprocessor = self._model.data_preprocessor
        std = getattr(preprocessor, 'std', torch.ones(3, device=preprocessor.device))
        self.pixel_std: Tensor = (std.flip(0) if preprocessor.to_rgb else std).reshape(-1, 1, 1)

    def features(self, clips: Tensor) -> Tensor:
        """``[N, C]`` features of ``[N, T, 3, H, W]`` pixels from 0 to 255."""
        preprocessor = self._model.data_preprocessor
        inputs, _ = preprocessor.preprocess(list(to_inputs(clips, preprocessor.format_shape)), None)
        with self.precision.autocast():
            return clip_features(self._model, inputs)

    def logits(self, features: Tensor) -> Tensor:
        return self._model.cls_head.classify(features)
