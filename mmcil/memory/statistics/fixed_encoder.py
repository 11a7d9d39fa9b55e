"""Features of different tasks compare only while the encoder stays as it is."""

from dataclasses import dataclass
from typing import Any

import torch
from mmengine.model import BaseModel

from mmcil.errors import UserError
from mmcil.models.features import encoder_digest, extract_features, labels_of
from mmcil.runtime.digests import weights_digest
from mmcil.structures import Sample, TaskContext


@dataclass
class FixedEncoder:
    """What gave a memory's features.

    Attributes:
        backbone: The digest of its weights.
        scaling: What else sets the features' scale.
    """

    backbone: str | None = None
    scaling: dict[str, Any] | None = None

    def require_same_scaling(self, model: BaseModel) -> None:
        buffers = model.data_preprocessor.named_buffers()
        found = {name: [round(x, 3) for x in one.flatten().tolist()] for name, one in buffers}
        scaling = dict(found, trend=getattr(model.backbone, 'trend', 0))
        if self.scaling not in (None, scaling):
            raise UserError(
                f"The old classes' statistics were taken with {self.scaling}, not {scaling}. "
                "Keep the data preprocessor's and the backbone's settings."
            )
        self.scaling = scaling

    def require_same_weights(self, model: BaseModel) -> None:
        backbone = encoder_digest(model)
        # Release 0.1.0 left a neck out.
        if self.backbone not in (None, backbone, weights_digest(model.backbone)):
            raise UserError(
                "Training has changed the backbone, so the old classes' statistics no longer hold. "
                'Only the base task may train. Set `train_cfg.epochs_per_task=0`, and --resume.'
            )
        self.backbone = backbone


def own_features(context: TaskContext) -> tuple[list[Sample], torch.Tensor, torch.Tensor]:
    """The task's own videos, with their features and labels. Joint training brings old ones too."""
    labels = set(map(context.task.seen_classes.index, context.task.own_classes))
    videos = [sample for sample in context.plain_samples if sample.label in labels]
    features = extract_features(context, videos, 'summing up')
    if not features.isfinite().all():
        raise UserError("The backbone's features are not finite. Check its weights.")
    return videos, features, labels_of(videos)
