import sys

import pytest

from mmcil.runtime import console


def test_substeps_move_the_bar_inside_an_item_and_never_past_it(monkeypatch):
    monkeypatch.setattr(sys.stderr, 'isatty', lambda: True)
    positions = [
        console._open_bars[-1].n for _ in console.track('ab', 2, '') for _ in console.substeps(3)
    ]
    assert positions == pytest.approx([0, 0.25, 0.5, 1, 1.25, 1.5])
    assert console._open_bars == []
