from torch import Tensor, nn

from mmcil.models.packed_rows import packed_rows


class AdditiveAttention(nn.Module):
    """Scores ``w · tanh(W query + U key + b)``. Callers project each side once, and reuse it."""

    def __init__(self, query_dim: int, key_dim: int, hidden_dim: int) -> None:
        super().__init__()
        self.query = nn.Linear(query_dim, hidden_dim)
        self.key = nn.Linear(key_dim, hidden_dim, bias=False)
        self.score = nn.Linear(hidden_dim, 1, bias=False)

    def forward(self, rows: Tensor, shared: Tensor, picks: Tensor, owners: Tensor) -> Tensor:
        """Score each of the M projected ``rows`` against its pick of the other side, ``shared``."""
        # In place: this is the largest tensor of the model.
        hidden = shared.index_select(0, picks).add_(rows).tanh_()
        with packed_rows(owners):
            return self.score(hidden).squeeze(-1).to(self.score.weight.dtype)
