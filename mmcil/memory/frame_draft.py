import torch
from torch import Tensor


class FrameDraft:
    """One clip on its way to a frame. It has its own Adam, so clips can come and go in a batch.

    Attributes:
        clip: ``[T, 3, H, W]`` pixels.
        label: Its class.
        target: Its features, ``[C]``.
        weights: The logits of its frames in the mix, ``[T]``.
        prompt: ``[1, 3, H, W]``, in units of ``pixel_std``.
        steps: The updates so far.
    """

    def __init__(
        self, clip: Tensor, label: Tensor, target: Tensor, pixel_std: Tensor, momentum: float = 0.9
    ) -> None:
        self.clip = clip
        self.label = label
        self.target = target
        self.weights = clip.new_zeros(len(clip), requires_grad=True)
        self.prompt = clip.new_zeros(1, *clip.shape[1:], requires_grad=True)
        self.steps = 0
        self._pixel_std = pixel_std
        # Fused, since under float16 any other Adam asks the host whether to skip a step.
        groups = [dict(params=[self.weights]), dict(params=[self.prompt])]
        self._optimizer = torch.optim.Adam(groups, betas=(momentum, 0.999), fused=True)

    def mix(self) -> Tensor:
        """Eq. 1, ``[1, 3, H, W]``."""
        return (self.weights.softmax(dim=0)[:, None, None, None] * self.clip).sum(0, keepdim=True)

    def frame(self) -> Tensor:
        """The mix with the prompt. Clamped, so that it cannot rely on what no pixel can store."""
        return (self.mix() + self.prompt * self._pixel_std).clamp(0, 255)

    def update(self, weight_lr: float, prompt_lr: float, scaler: torch.amp.GradScaler) -> None:
        for group, lr in zip(self._optimizer.param_groups, (weight_lr, prompt_lr), strict=True):
            group['lr'] = lr
        scaler.step(self._optimizer)
        self._optimizer.zero_grad()
        self.steps += 1
