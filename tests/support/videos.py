"""Videos as cameras and editors write them. Each brightens over time, and has a white corner."""

from fractions import Fraction

import av
import numpy as np

_CODECS = {'.avi': 'mpeg4', '.mpg': 'mpeg2video', '.webm': 'libvpx-vp9', '.wmv': 'wmv2'}


def write_odd_video(
    path, size=(96, 64), frames=24, pixels='yuv420p', codec=None, turn=0, gaps=(1,), options=None
):
    """``turn`` is a phone's note of how to show it. ``gaps`` between frames repeat."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), 'w', options=options or {}) as file:
        stream = file.add_stream(codec or _CODECS.get(path.suffix.lower(), 'libx264'), rate=25)
        stream.width, stream.height = size
        stream.pix_fmt = pixels
        if turn:
            stream.set_display_rotation(turn)
        for number in range(frames):
            picture = np.full((*size[::-1], 3), 20 + 150 * number // frames, dtype=np.uint8)
            picture[: size[1] // 2, : size[0] // 2] = 255
            picture[-4:] = np.random.default_rng(number).integers(170, size=picture[-4:].shape)
            frame = av.VideoFrame.from_ndarray(picture, format='rgb24')
            frame.pts = sum(gaps[one % len(gaps)] for one in range(number))
            frame.time_base = Fraction(1, 25)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def cut_short(path, share=0.6):
    content = path.read_bytes()
    path.write_bytes(content[: int(len(content) * share)])
    return path
