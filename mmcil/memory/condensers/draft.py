from dataclasses import dataclass, field

import torch
from torch import Tensor

from mmcil.memory.codecs import Codec, RawCodec
from mmcil.memory.fidelity import as_stored


@dataclass(eq=False)
class FrameDraft:
    """One clip on its way to a frame.

    Attributes:
        frames: ``[T, 3, H, W]`` pixels to mix.
        weights: Their logits in the mix, ``[T]``. They need a gradient while the mix learns.
        prompt: ``[F, 3, H, W]``, in units of ``pixel_std``. Drafts may share one. Each of the F
            frames is mixed from its own run of T / F frames.
        pixel_std: Grey levels in one unit of the model's input.
        label: The clip's class.
        target: The clip's features, ``[C]``.
        length: The clip's frames, and so how often the model sees the one that stands for them.
        codec: The one to fit the prompt through.
        owns_prompt: Whether the prompt is its own, which ``trim_prompt`` then keeps in range.
    """

    frames: Tensor
    weights: Tensor
    prompt: Tensor
    pixel_std: Tensor
    label: Tensor
    target: Tensor
    length: int
    codec: Codec = field(default_factory=RawCodec)
    owns_prompt: bool = False
    _best: tuple[float, Tensor] | None = None

    def shares(self) -> Tensor:
        """Each frame's share in its mix, ``[F, T / F]``."""
        return self.weights.view(len(self.prompt), -1).softmax(dim=1)

    def mix(self) -> Tensor:
        """Eq. 1, ``[F, 3, H, W]``."""
        shares = self.shares()
        return (shares[..., None, None, None] * self.frames.unflatten(0, shares.shape)).sum(dim=1)

    def frame(self) -> Tensor:
        """The mix with the prompt. It must not rely on values that no pixel can store."""
        frame = self.mix() + self.prompt * self.pixel_std
        return frame if self.owns_prompt else frame.clamp(0, 255)

    @torch.no_grad()
    def trim_prompt(self) -> None:
        """Cut what would take a pixel past 0 or 255.

        Behind a clamp, such a pixel would never get a gradient again. On a black background,
        that is half of them after one step.
        """
        if self.owns_prompt:
            mix = self.mix()
            self.prompt.clamp_(-mix / self.pixel_std, (255 - mix) / self.pixel_std)

    def seen_frame(self) -> Tensor:
        """What the loss sees. Rounding alone is too fine to matter."""
        return self.frame() if self.codec.is_lossless else as_stored(self.frame(), self.codec)

    def note(self, loss: Tensor) -> None:
        """Keep the frame if it is the best so far. Through a codec, a loss jumps at each step."""
        if not self.codec.is_lossless and (self._best is None or loss.item() < self._best[0]):
            self._best = loss.item(), self.frame().detach()

    def best_frame(self) -> Tensor:
        return self.frame() if self._best is None else self._best[1]
