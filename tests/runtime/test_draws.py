from mmcil.runtime.draws import draw


def test_draws_never_change_since_stored_splits_and_runs_rest_on_them():
    # printf '0\0test\0wave/01.mp4' | b2sum --length 64
    assert draw(0, 'test', 'wave/01.mp4') == 0x9BAF2D0FC0CE444B


def test_a_keys_fields_do_not_run_together():
    assert draw(1, 23) != draw(12, 3)
