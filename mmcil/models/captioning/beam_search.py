"""Beam search over a batch of videos."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from mmcil.errors import require_amount, require_count
from mmcil.models.captioning.glossary import END, PAD, START, UNKNOWN

#: Maps ``[R, t]`` prefixes, their videos ``[R]`` and a state of R rows to ``[R, words]``
#: log-probabilities and the next state.
Advance = Callable[[Tensor, Tensor, tuple[Tensor, ...]], tuple[Tensor, tuple[Tensor, ...]]]


@dataclass(frozen=True)
class BeamSearch:
    """Looks for the caption with the highest ``log p / ((5 + words) / 6) ** length_penalty``.

    A caption that ends leaves the beam, which so stays full of different, open ones. A video
    leaves the batch once none of those could overtake its best. A caption has at least one
    word, and no unknown one.
    """

    width: int = 5
    length_penalty: float = 1.6

    def __post_init__(self) -> None:
        require_count('width', self.width)
        require_amount('length_penalty', self.length_penalty)

    def __call__(
        self, advance: Advance, state: tuple[Tensor, ...], max_words: int
    ) -> list[list[int]]:
        """Each video's word ids. ``state`` has a row for each."""
        count, device = len(state[0]), state[0].device
        videos = torch.arange(count, device=device)
        prefixes = torch.full((count, 1), START, device=device)
        totals = torch.zeros(count, 1, device=device)  # [videos, beams]
        best = torch.full((count, max_words), PAD, device=device)
        best_scores = torch.full((count,), -torch.inf, dtype=torch.float64, device=device)

        for length in range(max_words + 1):
            beams = totals.shape[1]
            log_probs, state = advance(prefixes, videos.repeat_interleave(beams), state)
            options = totals[:, :, None] + log_probs.unflatten(0, totals.shape)
            endings = options[:, :, END].clone()
            options[:, :, [PAD, START, END, UNKNOWN]] = -torch.inf
            totals, places = options.flatten(1).topk(min(self.width, options[0].numel()))
            first_rows = torch.arange(len(videos), device=device) * beams

            if length:
                if length < max_words:
                    # An ending counts only if it would have had a place in the beam.
                    cut = torch.cat([totals, endings], dim=1).topk(totals.shape[1]).values[:, -1:]
                    endings = endings.masked_fill(endings < cut, -torch.inf)
                scores, beam = (endings.double() / self._penalty(length)).max(dim=1)
                better = scores > best_scores[videos]
                best_scores[videos[better]] = scores[better]
                best[videos[better], :length] = prefixes[(first_rows + beam)[better], 1:]

            hopeful = totals[:, 0] / self._penalty(max_words) > best_scores[videos]
            if not hopeful.any():
                break
            rows = (first_rows[:, None] + places // options.shape[2])[hopeful].flatten()
            words = (places % options.shape[2])[hopeful].flatten()
            prefixes = torch.cat([prefixes[rows], words[:, None]], dim=1)
            state = tuple(part[rows] for part in state)
            videos, totals = videos[hopeful], totals[hopeful]
        return [[word for word in row if word != PAD] for row in best.tolist()]

    def _penalty(self, words: int) -> float:
        return ((5 + words) / 6) ** self.length_penalty
