import math
from collections.abc import Sequence
from itertools import islice

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from mmcil.errors import require_amount, require_choice, require_count
from mmcil.memory.base import Condenser
from mmcil.memory.fidelity import feature_errors, to_pixels
from mmcil.memory.frame_draft import FrameDraft
from mmcil.memory.frozen_recognizer import FrozenRecognizer
from mmcil.registry import CONDENSERS
from mmcil.runtime.console import advance

# Steps between two looks at `target_error`. Nothing else makes the host wait for a GPU.
_ROUND = 10
# Batches in one call, so that a finished clip's place can be refilled.
_QUEUE = 8


@CONDENSERS.register_module()
class FrameCondenser(Condenser):
    """Frame Condensing with Instance-Specific Prompts (Pei et al., NeurIPS 2022, Eq. 1-7).

    Each clip becomes a learned mix of its frames plus a learned image, the prompt.
    Both start at zero, so ``iters=0`` stores the average frame. The defaults are the paper's.

    Args:
        prompt: ``'instance'`` for a prompt a clip, or None for the mix alone.
        iters: Adam steps for each clip, at most.
        weight_lr: Rate of the mixing weights.
        prompt_lr: Rate of the prompt, which lives in the model's normalised input space.
        alpha: Eq. 7's factor on the feature error of the mix.
        beta: Its factor on the cross-entropy of the mix.
        gamma: Its factor on the feature error of the mix with the prompt.
        eta: Its factor on the cross-entropy of the mix with the prompt.
        batch_size: Clips optimised side by side. They do not affect each other.
        momentum: Adam's first beta.
        lr_decay: ``'cosine'`` takes both rates towards 0 over ``iters``. None keeps them.
        mix_iters: After so many steps the mix is fixed, and the pass without the prompt ends.
            It has no effect where there is no prompt to learn.
        target_error: A clip stops early once its relative feature error, as stored, is this low.
    """

    def __init__(
        self,
        prompt: str | None = 'instance',
        iters: int = 8000,
        weight_lr: float = 0.01,
        prompt_lr: float = 0.001,
        alpha: float = 1.0,
        beta: float = 1.0,
        gamma: float = 1.0,
        eta: float = 1.0,
        batch_size: int = 8,
        momentum: float = 0.9,
        lr_decay: str | None = None,
        mix_iters: int | None = None,
        target_error: float | None = None,
    ) -> None:
        require_choice('prompt', prompt, 'instance', None)
        require_choice('lr_decay', lr_decay, 'cosine', None)
        require_count('iters', iters, minimum=0)
        require_count('mix_iters', mix_iters or 0, minimum=0)
        require_count('batch_size', batch_size)
        amounts = dict(weight_lr=weight_lr, prompt_lr=prompt_lr, target_error=target_error or 0)
        factors = dict(alpha=alpha, beta=beta, gamma=gamma, eta=eta, momentum=momentum)
        for name, value in (amounts | factors).items():
            require_amount(name, value)
        if momentum >= 1:
            raise ValueError(f'`momentum` must be below 1, not {momentum!r}.')
        self._mix_factors = (alpha, beta)
        self._prompt_factors = (gamma, eta) if prompt else (0.0, 0.0)
        if iters and not any(self._mix_factors + self._prompt_factors):
            raise ValueError('every loss is switched off. For the average frame, set `iters=0`.')
        self.iters = iters
        self.weight_lr = weight_lr
        self.prompt_lr = prompt_lr
        self.batch_size = batch_size
        self.momentum = momentum
        self.lr_decay = lr_decay
        self.mix_iters = mix_iters if any(self._prompt_factors) and mix_iters is not None else iters
        self.target_error = target_error

    @property
    def clips_per_call(self) -> int:
        return self.batch_size * (1 if self.target_error is None else _QUEUE)

    def condense(self, clips: Tensor, labels: Tensor, model: FrozenRecognizer) -> Tensor:
        targets = torch.cat([model.features(some) for some in clips.split(self.batch_size)])
        drafts = [
            FrameDraft(clip, label, target, model.pixel_std, self.momentum)
            for clip, label, target in zip(clips, labels, targets, strict=True)
        ]
        scaler = model.precision.grad_scaler()
        waiting, batch = iter(drafts), drafts[:0]
        while batch := [*batch, *islice(waiting, self.batch_size - len(batch))]:
            for _ in range(_ROUND):
                if unfinished := [draft for draft in batch if draft.steps < self.iters]:
                    self._step(unfinished, model, scaler)
                    advance(len(unfinished) / (len(drafts) * self.iters))
            batch = self._not_good_enough([one for one in batch if one.steps < self.iters], model)
        return torch.stack([draft.frame() for draft in drafts]).detach()

    def loss(self, drafts: Sequence[FrameDraft], model: FrozenRecognizer) -> Tensor:
        """Eq. 7, summed over clips. The frames with and without prompts share one pass."""
        plain = [one for one in drafts if one.steps < self.mix_iters and any(self._mix_factors)]
        prompted = list(drafts) if any(self._prompt_factors) else []
        frames = torch.stack([one.mix() for one in plain] + [one.frame() for one in prompted])
        features = model.features(frames, length=len(drafts[0].clip))
        targets = torch.stack([one.target for one in plain + prompted])
        labels = torch.stack([one.label for one in plain + prompted])
        distances = (features - targets).square().sum(dim=1)  # Eq. 2 and 5
        surprises = cross_entropy(model.logits(features), labels, reduction='none')  # Eq. 3 and 6
        (alpha, beta), (gamma, eta), count = self._mix_factors, self._prompt_factors, len(plain)
        return (alpha * distances[:count] + beta * surprises[:count]).sum() + (
            gamma * distances[count:] + eta * surprises[count:]
        ).sum()

    def _step(
        self, drafts: Sequence[FrameDraft], model: FrozenRecognizer, scaler: torch.amp.GradScaler
    ) -> None:
        for draft in drafts:
            draft.weights.requires_grad_(draft.steps < self.mix_iters)
        scaler.scale(self.loss(drafts, model)).backward()
        for draft in drafts:
            share = (1 + math.cos(math.pi * draft.steps / self.iters)) / 2 if self.lr_decay else 1
            draft.update(share * self.weight_lr, share * self.prompt_lr, scaler)
        scaler.update()

    @torch.no_grad()
    def _not_good_enough(
        self, drafts: list[FrameDraft], model: FrozenRecognizer
    ) -> list[FrameDraft]:
        if self.target_error is None or not drafts:
            return drafts
        stored = to_pixels(torch.stack([draft.frame() for draft in drafts])).float()
        features = model.features(stored, length=len(drafts[0].clip))
        errors = feature_errors(features, torch.stack([draft.target for draft in drafts])).tolist()
        return [one for one, error in zip(drafts, errors, strict=True) if error > self.target_error]
