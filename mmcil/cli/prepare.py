"""Write a data root from videos and their annotations. No video is copied."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from mmcil.datasets.prepare import KINDS, prepare
from mmcil.datasets.splitting import DEFAULT_TEST_FRACTION


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument('kind', choices=KINDS, help='`folder` is a folder of class folders')
    parser.add_argument(
        '--videos', type=Path, metavar='DIR', help='captioning can do without, given features'
    )
    parser.add_argument(
        '--annotations',
        type=Path,
        nargs='+',
        default=[],
        metavar='PATH',
        help='the official files, or their folder, from which split 1 is read',
    )
    parser.add_argument('--out', type=Path, required=True, metavar='ROOT')
    parser.add_argument(
        '--val-fraction',
        type=fraction,
        metavar='F',
        help="move this share of each class's training videos to val.txt",
    )
    parser.add_argument(
        '--test-fraction',
        type=fraction,
        metavar='F',
        help=f'the share of each class to test on, where it is drawn ({DEFAULT_TEST_FRACTION})',
    )
    parser.add_argument(
        '--resplit',
        action='store_true',
        help='for captioning: draw 7:1:2 by source video, in place of the official split',
    )
    parser.add_argument('--seed', type=int, default=0, metavar='N', help='draws those shares')


def fraction(text: str) -> float:
    if not 0 <= (value := float(text)) < 1:
        raise ArgumentTypeError(f'{text} is not from 0 to below 1')
    return value


def run(args: Namespace) -> None:
    options = {name: value for name, value in vars(args).items() if name != 'command'}
    catalog, notes = prepare(**options)
    counts = [f'{len(videos):,} {split}' for split, videos in catalog.splits.items() if videos]
    classes = '1 class' if len(catalog.classes) == 1 else f'{len(catalog.classes)} classes'
    print(f'Wrote {args.out}: {classes}; {", ".join(counts)} videos.')
    for note in notes:
        print(note)
