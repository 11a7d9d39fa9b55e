import decord
import numpy as np
import pytest


@pytest.mark.parametrize(('look', 'channel'), [('red_disc', 0), ('green_square', 1)])
@pytest.mark.parametrize(('motion', 'shift'), [('slides', (0, 36)), ('falls', (36, 0))])
def test_a_decoded_video_shows_the_look_and_motion_of_its_name(
    videos, look, channel, motion, shift
):
    frames = decord.VideoReader(str(videos / f'{look}_{motion}/00.mp4'))[:].asnumpy().astype(int)
    coloured = 3 * frames[..., channel] - frames.sum(axis=-1) > 180
    first, last = (np.argwhere(mask).mean(axis=0) for mask in coloured[[0, -1]])
    assert last - first == pytest.approx(shift, abs=4)
