"""SGN's contrastive attention loss, and the choice of its negative videos."""

from collections.abc import Sequence

import torch
from mmengine.structures import BaseDataElement
from torch import Tensor

from mmcil.datasets.formats.caption_text import split_words

_FUNCTION_WORDS = frozenset(
    word
    for kind in (
        'a an the this that these those some any each other another its his her their s',
        'i you he she it we they him them who which what someone something there',
        'am is are was were be being been do does did has have had will can',
        'about after as at by down for from in into of off on onto out over through to up with',
        'and or but then while when how not very',
    )
    for word in kind.split()
)


def draw_negatives(data_samples: Sequence[BaseDataElement]) -> tuple[Tensor, Tensor]:
    """For each sample, another video of the batch whose caption shares no content word.

    Returns their rows, and whether there was one. Both are ``[N]``.
    """
    words = [set(split_words(one.captions[0])) - _FUNCTION_WORDS for one in data_samples]
    described = list(zip((one.id for one in data_samples), words, strict=True))
    allowed = torch.tensor(
        [
            [video != other and ours.isdisjoint(theirs) for other, theirs in described]
            for video, ours in described
        ]
    )
    return (allowed + torch.rand(allowed.shape)).argmax(dim=1), allowed.any(dim=1)


def contrastive_attention_loss(own: Tensor, negative: Tensor, counts: Tensor) -> Tensor:
    """Minus the log of the attention that falls on a phrase's own video, given both videos.

    ``own`` and ``negative`` are ``[M, F]`` logits. The mean is over the phrases that ``counts``.
    """
    losses = torch.cat([own, negative], dim=1).logsumexp(dim=1) - own.logsumexp(dim=1)
    return (losses * counts).sum() / counts.sum().clamp_min(1)
