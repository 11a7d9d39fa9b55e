"""Accuracy on test clips that fill half of a grey wide or portrait frame, by their place in it."""

import sys
from argparse import ArgumentParser
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from mmcil.apis import Predictor, UserError
from mmcil.datasets.root import read_classes, read_videos, video_folder
from mmcil.inference.exported import segment_middles
from mmcil.video.reader import VideoReader

_FRAMES = dict(wide=((640, 360), (320, 360)), portrait=((360, 640), (360, 320)))


def placed(frame: np.ndarray, kind: str, share: float) -> np.ndarray:
    """``share`` of the free room along the long side lies before it."""
    size, room = _FRAMES[kind]
    canvas = Image.new('RGB', size, (128, 128, 128))
    small = ImageOps.contain(Image.fromarray(frame), room)
    shares = (share, 0.5) if kind == 'wide' else (0.5, share)
    left, top = (np.subtract(size, small.size) * shares).astype(int).tolist()
    canvas.paste(small, (left, top))
    return np.array(canvas)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument('model', help='a run, a checkpoint or an export')
    parser.add_argument('data_root', type=Path, metavar='ROOT')
    args = parser.parse_args()
    predictor, classes = Predictor(args.model), read_classes(args.data_root)
    videos = read_videos(args.data_root / 'test.txt', len(classes))
    print('| Frame | Left or top | Centre | Right or bottom |')
    for kind in _FRAMES:
        marks = []
        for path, label in videos:
            with VideoReader(video_folder(args.data_root) / path) as video:
                frames = video.frames(segment_middles(len(video), predictor.model.clip_frames))
            copies = [[placed(frame, kind, share) for frame in frames] for share in (0, 0.5, 1)]
            marks.append([predictor(copy).label == classes[label] for copy in copies])
        scores = (f'{score:.1f}' for score in 100 * np.mean(marks, axis=0))
        print('|', ' | '.join([kind, *scores]), '|', flush=True)


if __name__ == '__main__':
    try:
        main()
    except UserError as error:
        sys.exit(f'Error: {error}')
