"""The generated videos, with captions in MSR-VTT's format, for the demo and the tests."""

from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from random import Random

from mmcil.datasets.generated import write_video
from mmcil.runtime.atomic import write_json, write_text
from mmcil.runtime.draws import draw

_SENTENCES = (
    'A {thing} {moves}.',
    'The {thing} {moves} on a blurred background.',
    'There is a {thing} that {moves}.',
    'A small {thing} slowly {moves}.',
)
_PHRASES = dict(
    slides=('slides to the right', 'moves sideways', 'glides across the picture'),
    falls=('falls down', 'drops to the ground', 'sinks from top to bottom'),
)


def generate_captioned_videos(
    folder: Path, categories: Mapping[str, Sequence[str]], per_look: int, captions_each: int
) -> None:
    """Write ``folder/videos`` and ``folder/annotations``, for ``mmcil prepare msrvtt``.

    A category has some looks, such as ``red_disc``, and each look comes with both motions.
    """
    videos, sentences = [], []
    for label, looks in enumerate(categories.values()):
        for look, number in product(looks, range(per_look)):
            clip_id, motion = f'{look}_{number:02}', list(_PHRASES)[number % len(_PHRASES)]
            write_video(folder / 'videos' / f'{clip_id}.mp4', f'{look}_{motion}', number)
            videos.append(dict(video_id=clip_id, category=label))
            generator = Random(draw('captions', clip_id))
            for _ in range(captions_each):
                caption = generator.choice(_SENTENCES).format(
                    thing=look.replace('_', ' '), moves=generator.choice(_PHRASES[motion])
                )
                sentences.append(dict(video_id=clip_id, caption=caption))
    names = ''.join(f'{name}\t{label}\n' for label, name in enumerate(categories))
    write_text(folder / 'annotations/category.txt', names)
    write_json(folder / 'annotations/videodatainfo.json', dict(videos=videos, sentences=sentences))
