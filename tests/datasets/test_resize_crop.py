import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mmcil.datasets import ResizeCrop


@given(st.integers(2, 300), st.integers(2, 300), st.sampled_from(['bilinear', 'bicubic']))
def test_it_equals_resizing_the_whole_frame_and_cropping_that(height, width, interpolation):
    # Mid greys, since what a pass clips depends on the axis that Pillow begins with.
    frame = np.random.default_rng(0).integers(64, 192, size=(height, width, 3), dtype=np.uint8)
    high, wide = (int(32 * side / min(height, width)) for side in (height, width))
    whole = Image.fromarray(frame).resize((wide, high), Image.Resampling[interpolation.upper()])
    expected = np.array(whole, int)[(high - 32) // 2 :, (wide - 32) // 2 :][:32, :32]
    (found,) = ResizeCrop(32, interpolation)(dict(imgs=[frame]))['imgs']
    assert np.abs(found - expected).max() <= 2  # A tie may round either way, on each axis.


@given(st.integers(0, 92), st.booleans())
def test_the_crop_follows_what_moves_and_passes_over_noise(place, is_portrait):
    frames = np.random.default_rng(0).integers(100, 106, size=(4, 32, 100, 3), dtype=np.uint8)
    frames[::2, 10:20, place : place + 8] = 255
    frames = frames.swapaxes(1, 2) if is_portrait else frames
    found = ResizeCrop(32, follow_motion=True)(dict(imgs=list(frames)))['imgs']
    assert (found[0] == 255).sum() == 10 * 8 * 3


@given(st.integers(2, 300), st.integers(2, 300), st.integers(1, 3))
def test_a_still_is_cropped_at_its_centre(height, width, length):
    frame = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
    plain, following = (
        ResizeCrop(32, follow_motion=follows)(dict(imgs=[frame] * length))['imgs']
        for follows in (False, True)
    )
    assert np.array_equal(plain, following)
