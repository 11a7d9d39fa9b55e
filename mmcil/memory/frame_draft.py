from dataclasses import dataclass, field

from torch import Tensor

from mmcil.memory.codecs import Codec, RawCodec
from mmcil.memory.fidelity import as_stored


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
        codec: The one to fit the prompt through.
    """

    frames: Tensor
    weights: Tensor
    prompt: Tensor
    pixel_std: Tensor
    label: Tensor
    target: Tensor
    length: int
    codec: Codec = field(default_factory=RawCodec)
    _best: tuple[float, Tensor] | None = None

    def mix(self) -> Tensor:
        """Eq. 1, ``[1, 3, H, W]``."""
        shares = self.weights.softmax(dim=0)[:, None, None, None]
        return (shares * self.frames).sum(dim=0, keepdim=True)

    def frame(self) -> Tensor:
        """The mix with the prompt. Clamped, so that it cannot rely on what no pixel can store."""
        return (self.mix() + self.prompt * self.pixel_std).clamp(0, 255)

    def seen_frame(self) -> Tensor:
        """What the loss sees. Rounding alone is too fine to matter."""
        return self.frame() if self.codec.is_lossless else as_stored(self.frame(), self.codec)

    def note(self, loss: Tensor) -> None:
        """Keep the frame if it is the best so far. Through a codec, a loss jumps at each step."""
        if not self.codec.is_lossless and (self._best is None or loss.item() < self._best[0]):
            self._best = loss.item(), self.frame().detach()

    def best_frame(self) -> Tensor:
        return self.frame() if self._best is None else self._best[1]
