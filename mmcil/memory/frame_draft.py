from dataclasses import dataclass

from torch import Tensor


@dataclass(eq=False)
class FrameDraft:
    """One clip on its way to a frame.

    Attributes:
        frames: ``[T, 3, H, W]`` pixels to mix.
        weights: Their logits in the mix, ``[T]``. They need a gradient while the mix learns.
        prompt: ``[1, 3, H, W]``, in units of ``pixel_std``. Drafts may share one.
        pixel_std: Grey levels in one unit of the model's input.
        label: The clip's class.
        target: The clip's features, ``[C]``.
        length: The clip's frames, and so how often the model sees the one that stands for them.
    """

    frames: Tensor
    weights: Tensor
    prompt: Tensor
    pixel_std: Tensor
    label: Tensor
    target: Tensor
    length: int

    def mix(self) -> Tensor:
        """Eq. 1, ``[1, 3, H, W]``."""
        shares = self.weights.softmax(dim=0)[:, None, None, None]
        return (shares * self.frames).sum(dim=0, keepdim=True)

    def frame(self) -> Tensor:
        """The mix with the prompt. Clamped, so that it cannot rely on what no pixel can store."""
        return (self.mix() + self.prompt * self.pixel_std).clamp(0, 255)
