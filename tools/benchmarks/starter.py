"""The starter from file to label, against another release and against its products' limit."""

import json
from argparse import Namespace
from pathlib import Path

import harness
import torch
from torch.utils.flop_counter import FlopCounterMode
from updates import OURS, command, python, release_parser, videos_by_class, write_root

from mmcil.apis import Predictor
from mmcil.runtime.devices import fastest_format

# Each release runs it in a process of its own. The first call loads the weights.
_PROGRAM = """
import json, sys, time
from mmcil.apis import Predictor
predictor, files = Predictor(sys.argv[1], reject=False), sys.argv[2:]
predictor(files[0])
start = time.perf_counter()
labels = [one.label for one in predictor(files)]
print(json.dumps([time.perf_counter() - start, labels]))
"""


def labelled(checkout: Path, run: Path, files: list[Path]) -> tuple[float, list[str]]:
    return json.loads(python(checkout, '-c', _PROGRAM, run, *files).splitlines()[-1])


@torch.no_grad()
def against_the_limit(run: Path, repeats: int) -> harness.Figures:
    """The limit is the time of the encoder's operations at the rate of one large product."""
    backbone = Predictor(run).model.model.backbone
    device, size = backbone.digest.device, backbone.tower.size
    frames = torch.randn(backbone.num_segments, 3, size, size, device=device)
    with FlopCounterMode(display=False) as counter:
        backbone(frames)
    matrix = torch.randn(2048, 2048, device=device, dtype=fastest_format(device))
    jobs = dict(encoder=lambda: backbone(frames), product=lambda: matrix @ matrix)
    encoder, product = map(min, harness.time_in_turn(jobs, max(repeats, 3)).values())
    limit = product * counter.get_total_flops() / (2 * len(matrix) ** 3)
    return dict(seconds=encoder, times_the_limit=encoder / limit, precision=str(matrix.dtype))


def benchmark(args: Namespace, scratch: Path) -> harness.Figures:
    videos = dict(list(videos_by_class(args.data_root, scratch).items())[: args.classes])
    root = write_root(scratch / 'root', train={k: own[:2] for k, own in videos.items()}, test={})
    files = [path for own in videos.values() for path in own[2:6]]
    sides = dict(baseline=args.baseline.absolute(), ours=OURS)
    for side, checkout in sides.items():
        flags = '--data-root', root, '--work-dir', scratch / side
        command(checkout, 'train', 'starter/actions', *flags)
    rounds = [
        [labelled(checkout, scratch / side, files) for side, checkout in sides.items()]
        for _ in range(args.repeats)
    ]
    theirs, ours = ([own[side][0] for own in rounds] for side in (0, 1))
    differing = sum(map(str.__ne__, *(labels for _, labels in rounds[0]))) / len(files)
    encoder = against_the_limit(scratch / 'ours', args.repeats)
    return dict(
        harness.compare(theirs, ours, len(files)),
        precision=dict(baseline='float32', ours=encoder.pop('precision').removeprefix('torch.')),
        encoder=encoder,
        # Their features differ, and each class has two clips.
        agreement=harness.agreement('share of labels', differing, 0.3),
    )


if __name__ == '__main__':
    parser = release_parser(__doc__)
    parser.add_argument('--classes', type=harness.count, default=4, help='four clips of each')
    harness.run(parser, benchmark)
