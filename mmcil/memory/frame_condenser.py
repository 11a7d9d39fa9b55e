import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from mmcil.errors import require_amount, require_choice, require_count
from mmcil.memory.base import Condenser
from mmcil.memory.clip_layout import stretch
from mmcil.memory.frozen_recognizer import FrozenRecognizer
from mmcil.registry import CONDENSERS
from mmcil.runtime.console import substeps


@CONDENSERS.register_module()
class FrameCondenser(Condenser):
    """Frame Condensing with Instance-Specific Prompts (Pei et al., NeurIPS 2022, Eq. 1-7).

    Each clip becomes a learned mix of its frames plus a learned image, the prompt.
    Both start at zero, so ``iters=0`` stores the average frame.

    Args:
        prompt: ``'instance'`` for a prompt a clip, or None for the mix alone.
        iters: Adam steps for each clip.
        weight_lr: Rate of the mixing weights.
        prompt_lr: Rate of the prompt, which lives in the model's normalised input space.
        alpha: Eq. 7's factor on the feature error of the mix.
        beta: Its factor on the cross-entropy of the mix.
        gamma: Its factor on the feature error of the mix with the prompt.
        eta: Its factor on the cross-entropy of the mix with the prompt.
        batch_size: Clips optimised side by side. They do not affect each other.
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
    ) -> None:
        require_choice('prompt', prompt, 'instance', None)
        require_count('iters', iters, minimum=0)
        require_count('batch_size', batch_size)
        rates = dict(weight_lr=weight_lr, prompt_lr=prompt_lr)
        for name, value in dict(rates, alpha=alpha, beta=beta, gamma=gamma, eta=eta).items():
            require_amount(name, value)
        self.prompt = prompt
        self.iters = iters
        self.weight_lr = weight_lr
        self.prompt_lr = prompt_lr
        self.batch_size = batch_size
        self._mix_factors = (alpha, beta)
        self._prompt_factors = (gamma, eta) if prompt else (0.0, 0.0)
        if iters and not any(self._mix_factors + self._prompt_factors):
            raise ValueError('every loss is switched off. For the average frame, set `iters=0`.')

    def condense(self, clips: Tensor, labels: Tensor, model: FrozenRecognizer) -> Tensor:
        weights = clips.new_zeros(clips.shape[:2], requires_grad=True)
        prompts = torch.zeros_like(clips[:, :1], requires_grad=True)
        optimizer = torch.optim.Adam(
            [dict(params=[weights], lr=self.weight_lr), dict(params=[prompts], lr=self.prompt_lr)]
        )
        scaler = model.precision.grad_scaler()
        targets = model.features(clips)
        for _ in substeps(self.iters):
            optimizer.zero_grad()
            scaler.scale(self.loss(clips, weights, prompts, targets, labels, model)).backward()
            scaler.step(optimizer)
            scaler.update()
        return _add_prompts(_mix(clips, weights), prompts, model).detach()

    def loss(
        self,
        clips: Tensor,
        weights: Tensor,
        prompts: Tensor,
        targets: Tensor,
        labels: Tensor,
        model: FrozenRecognizer,
    ) -> Tensor:
        """Eq. 7, summed over clips, for ``[N, T]`` weights and ``[N, 1, 3, H, W]`` prompts."""
        mixed = _mix(clips, weights)
        loss = clips.new_zeros(())
        for frames, (on_features, on_class) in (
            (mixed, self._mix_factors),
            (_add_prompts(mixed, prompts, model), self._prompt_factors),
        ):
            if on_features or on_class:
                features = model.features(stretch(frames, clips.shape[1]))
                feature_error = (features - targets).square().sum()  # Eq. 2 and 5
                class_error = cross_entropy(model.logits(features), labels, reduction='sum')  # 3, 6
                loss = loss + on_features * feature_error + on_class * class_error
        return loss


def _mix(clips: Tensor, weights: Tensor) -> Tensor:
    """Eq. 1."""
    return (weights.softmax(dim=1)[..., None, None, None] * clips).sum(dim=1, keepdim=True)


def _add_prompts(frames: Tensor, prompts: Tensor, model: FrozenRecognizer) -> Tensor:
    # Clamped here already, so that a prompt cannot rely on values that no pixel can store.
    return (frames + prompts * model.pixel_std).clamp(0, 255)
