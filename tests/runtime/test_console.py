import sys

import pytest
from mmengine.logging import MMLogger

from mmcil.runtime import console


def test_shares_move_the_bar_inside_an_item_and_never_past_it(monkeypatch):
    monkeypatch.setattr(sys.stderr, 'isatty', lambda: True)
    positions = []
    for _ in console.track('ab', 2, ''):
        for share in (0.25, 0.75):
            console.advance(share)
            positions.append(console._open_bars[-1].n)
    assert positions == pytest.approx([0.25, 1, 1.25, 2], abs=0.01)
    assert positions[-1] < 2
    assert console._open_bars == []


def test_outside_a_run_a_notice_is_shown_once(capfd):
    MMLogger.get_instance('without a file')
    console.announce('Run 1 of 2')
    assert capfd.readouterr().out == 'Run 1 of 2\n'
