from collections.abc import Sequence
from dataclasses import asdict, dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from mmcil.errors import require_amount
from mmcil.memory.condensers.draft import FrameDraft
from mmcil.memory.condensers.frozen_recognizer import FrozenRecognizer


@dataclass(frozen=True)
class CondensingLoss:
    """FrameMaker's Eq. 7, summed over clips. The frames with and without prompts share one pass."""

    alpha: float
    beta: float
    gamma: float
    eta: float

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            require_amount(name, value)

    @property
    def reads_mix(self) -> bool:
        return bool(self.alpha or self.beta)

    @property
    def reads_prompt(self) -> bool:
        return bool(self.gamma or self.eta)

    def __call__(self, drafts: Sequence[FrameDraft], model: FrozenRecognizer) -> Tensor:
        of_mixes, of_frames = self.terms(drafts, model)
        return of_mixes.sum() + of_frames.sum()

    def terms(self, drafts: Sequence[FrameDraft], model: FrozenRecognizer) -> tuple[Tensor, Tensor]:
        """The loss of each mix that still learns, and that of each frame with its prompt."""
        plain = [one for one in drafts if one.weights.requires_grad and self.reads_mix]
        prompted = list(drafts) if self.reads_prompt else []
        frames = [one.by_clip(one.mix()) for one in plain]
        frames += [one.by_clip(one.seen_frame()) for one in prompted]
        features = model.features(torch.cat(frames), length=drafts[0].length)
        targets = torch.vstack([one.target for one in plain + prompted])
        labels = torch.hstack([one.label for one in plain + prompted])
        distances = (features - targets).square().sum(dim=1)  # Eq. 2 and 5
        surprises = cross_entropy(model.logits(features), labels, reduction='none')  # Eq. 3 and 6
        count = sum(one.label.numel() for one in plain)
        return (
            self.alpha * distances[:count] + self.beta * surprises[:count],
            self.gamma * distances[count:] + self.eta * surprises[count:],
        )
