"""How long `extend` by three clips and `forget` take as commands, against another release."""

import json
import os
import subprocess
import sys
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from functools import partial
from itertools import count
from pathlib import Path

import harness

from mmcil.datasets.prepare.generated import CLASSES, generate_videos
from mmcil.datasets.root import read_classes, read_videos, video_folder

OURS = Path(__file__).parents[2]


def release_parser(description: str | None) -> ArgumentParser:
    parser = harness.new_parser(description)
    parser.add_argument('--baseline', type=Path, required=True, help='a checkout of that release')
    return parser


def command(checkout: Path, *arguments: object) -> str:
    return python(checkout, '-m', 'mmcil', *arguments)


def python(checkout: Path, *arguments: object) -> str:
    """In a fresh process, as a user runs it."""
    line = [sys.executable, *map(str, arguments)]
    variables = dict(os.environ, PYTHONPATH=str(checkout))
    done = subprocess.run(line, cwd=checkout, env=variables, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def videos_by_class(root: Path | None, scratch: Path) -> dict[str, list[Path]]:
    if root is None:
        generate_videos(scratch / 'videos', per_class=8)
        return {name: sorted((scratch / 'videos' / name).iterdir()) for name in CLASSES}
    classes, found = read_classes(root), defaultdict(list)
    for path, label in read_videos(root / 'train.txt', len(classes)):
        found[classes[label]].append(video_folder(root).absolute() / path)
    return found


def write_root(folder: Path, **splits: dict[str, list[Path]]) -> Path:
    """By hand, so that both releases get the same lists."""
    (folder / 'videos').mkdir(parents=True)
    classes = list(splits['train'])
    (folder / 'classes.txt').write_text('\n'.join(classes))
    for split, videos in splits.items():
        rows = [(path, classes.index(name)) for name in videos for path in videos[name]]
        for path, label in rows:
            (folder / 'videos' / f'{label}_{path.name}').symlink_to(path)
        lines = (f'{label}_{path.name} {label}\n' for path, label in rows)
        (folder / f'{split}.txt').write_text(''.join(lines))
    return folder


def benchmark(args: Namespace, scratch: Path) -> harness.Figures:
    videos = videos_by_class(args.data_root, scratch)
    first = write_root(
        scratch / 'first',
        train={name: paths[: args.clips] for name, paths in videos.items()},
        test={name: paths[-1:] for name, paths in videos.items()},
    )
    name, paths = next(iter(videos.items()))
    more = write_root(scratch / 'more', train={name: paths[args.clips :][:3]}, test={})
    sides, serial = dict(baseline=args.baseline.absolute(), ours=OURS), count()
    latest: dict[str, Path] = {}

    def change(side: str, verb: str, *arguments: object) -> None:
        latest[side] = scratch / f'run{next(serial)}'
        command(sides[side], verb, scratch / side, *arguments, '--work-dir', latest[side])

    def labels(side: str) -> list[str]:
        probes = [own[-1] for own in videos.values()]
        lines = command(sides[side], 'predict', latest[side], *probes, '--json').splitlines()
        return [json.loads(line)['label'] for line in lines]

    for side, checkout in sides.items():
        flags = '--data-root', first, '--work-dir', scratch / side
        command(checkout, 'train', 'starter/actions', *flags)
    figures = {}
    gone = first / 'videos' / f'0_{paths[0].name}'
    for verb, flags in dict(forget=['--videos', gone], extend=['--data-root', more]).items():
        jobs = {side: partial(change, side, verb, *flags) for side in sides}
        seconds = harness.time_in_turn(jobs, args.repeats)
        figures[verb] = harness.compare(seconds['baseline'], seconds['ours'])
    differing = sum(map(str.__ne__, *map(labels, sides))) / len(videos)
    return dict(
        figures,
        speedup=min(own['speedup'] for own in figures.values()),
        megabytes={
            side: sum(path.stat().st_size for path in (scratch / side).rglob('*')) / 1e6
            for side in sides
        },
        precision=dict(baseline='float32', ours='float32'),
        # Their folds differ, so cross-validation may choose other settings.
        agreement=harness.agreement('share of labels', differing, 0.15),
    )


if __name__ == '__main__':
    parser = release_parser(__doc__)
    parser.add_argument('--clips', type=harness.count, default=3, help='of each class, at first')
    harness.run(parser, benchmark)
