"""From semantic groups to the next word."""

import torch
from torch import Tensor, nn

from mmcil.models.captioning.attention import AdditiveAttention
from mmcil.models.captioning.phrases import Phrases
from mmcil.models.growing_layers import GrowingLinear
from mmcil.models.packed_rows import packed_rows

#: The LSTM's hidden state and its cell, each ``[N, H]``.
State = tuple[Tensor, Tensor]


class Decoder(nn.Module):
    """Attends over a step's groups from the last hidden state, and feeds them to an LSTM."""

    def __init__(
        self, group_dim: int, word_dim: int, hidden_dim: int, attention_dim: int, dropout: float
    ) -> None:
        super().__init__()
        self.attention = AdditiveAttention(hidden_dim, group_dim, attention_dim)
        self.lstm = LSTMCell(group_dim + word_dim, hidden_dim)
        self.dropout = StructuredDropout(dropout)
        self.output = GrowingLinear(hidden_dim, bias=True)

    def first_state(self, count: int) -> State:
        zeros = self.output.weight.new_zeros(count, self.output.weight.shape[1])
        return zeros, zeros

    def forward(
        self, last_words: Tensor, groups: Tensor, phrases: Phrases, state: State
    ) -> tuple[Tensor, State]:
        """Run S steps, given ``[N, S, D]`` words. Returns ``[N, S, words]`` logits."""
        with packed_rows(phrases.owners):
            keys = self.attention.key(groups)
        sizes = phrases.steps.bincount(minlength=last_words.shape[1]).tolist()
        by_step = (rows.split(sizes) for rows in (groups, keys, phrases.owners))
        outputs = []
        for word, *step in zip(last_words.unbind(1), *by_step, strict=True):
            state = self.lstm(torch.cat([self._attend(state[0], *step), word], dim=1), state)
            outputs.append(state[0])
        return self.output(self.dropout(torch.stack(outputs, dim=1))), state

    def _attend(self, hidden: Tensor, groups: Tensor, keys: Tensor, owners: Tensor) -> Tensor:
        """Each caption's mean of its own groups, under a softmax of their scores."""
        scores = self.attention(keys, self.attention.query(hidden), owners, owners)
        zeros = scores.new_zeros(len(hidden))
        peaks = zeros.scatter_reduce(0, owners, scores.detach(), 'amax', include_self=False)
        weights = (scores - peaks[owners]).exp()
        weights = weights / zeros.index_add(0, owners, weights).index_select(0, owners)
        weighted = weights[:, None] * groups
        return weighted.new_zeros(len(hidden), groups.shape[1]).index_add_(0, owners, weighted)


class LSTMCell(nn.Module):
    """PyTorch's cell as one linear layer, whose per-sample gradients come in batches."""

    def __init__(self, input_dim: int, hidden_dim: int) -> None:
        super().__init__()
        self.gates = nn.Linear(input_dim + hidden_dim, 4 * hidden_dim)

    def forward(self, inputs: Tensor, state: State) -> State:
        hidden, cell = state
        gates = self.gates(torch.cat([inputs, hidden], dim=1)).to(cell.dtype)
        write, keep, content, show = gates.chunk(4, dim=1)
        cell = keep.sigmoid() * cell + write.sigmoid() * content.tanh()
        return show.sigmoid() * cell.tanh(), cell


class StructuredDropout(nn.Module):
    """MCF-VC's Eq. 4: each vector's mask is scaled by its size over its sum, in training only."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, vectors: Tensor) -> Tensor:
        if not self.training or not self.rate:
            return vectors
        mask = torch.rand_like(vectors) >= self.rate
        return vectors * mask * (mask.shape[-1] / mask.sum(dim=-1, keepdim=True).clamp_min(1))
