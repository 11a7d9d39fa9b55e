import torch

from mmcil.models.captioning.beam_search import BeamSearch
from mmcil.models.captioning.glossary import END, START

A, B = 4, 5


def search(odds, max_words=3, **arguments):
    """``odds`` maps the words so far to the probabilities of A, B and the end."""
    asked = []

    def advance(prefixes, videos, state):
        assert (prefixes[:, 0] == START).all()
        asked.append([tuple(row[1:]) for row in prefixes.tolist()])
        table = torch.zeros(len(prefixes), 6)
        table[:, [A, B, END]] = torch.Tensor([odds.get(p, (0.3, 0.3, 0.4)) for p in asked[-1]])
        return table.log(), state

    return BeamSearch(**arguments)(advance, (torch.zeros(1),), max_words)[0], asked


def test_a_wider_beam_finds_what_greedy_search_misses():
    odds = {(): (0.6, 0.4, 0), (B,): (0.05, 0.05, 0.9)}
    assert search(odds, width=1, length_penalty=0)[0] == [A]
    assert search(odds, width=2, length_penalty=0)[0] == [B]


def test_the_length_penalty_favours_longer_captions():
    odds = {(): (1, 0, 0), (A,): (0.45, 0, 0.55), (A, A): (0, 0, 1)}
    # log 0.55 = -0.598 against log 0.45 = -0.799, over (7 / 6) ** penalty.
    assert search(odds, length_penalty=1.6)[0] == [A]
    assert search(odds, length_penalty=2.0)[0] == [A, A]


def test_the_beam_holds_different_open_captions():
    _, asked = search({(): (0.6, 0.4, 0), (A,): (0.45, 0.25, 0.3)}, width=2, length_penalty=3)
    assert len(asked) > 2
    for prefixes in asked[1:]:
        assert len(set(prefixes)) == 2
        assert not any(END in prefix for prefix in prefixes)


def test_the_search_ends_once_nothing_can_overtake():
    _, asked = search({(): (0.99, 0.01, 0), (A,): (0.001, 0.001, 0.998)}, max_words=15)
    assert len(asked) == 2


def test_a_caption_that_never_ends_is_cut():
    odds = {(A,) * n: (0.9, 0.099, 0.001) for n in range(4)}
    assert search(odds, width=1)[0] == [A, A, A]
