"""Decode every video, and name those that are damaged or that are both trained and tested on."""

from argparse import ArgumentParser, Namespace

from mmcil.errors import UserError, some


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument('path', metavar='ROOT_OR_FOLDER', help='a data root, or any videos')
    parser.add_argument('--workers', type=int, metavar='N', help='one for each core, up to 16')


def run(args: Namespace) -> None:
    from mmcil.apis import check

    faults = check(args.path, workers=args.workers)
    for fault in faults:
        print(some([fault]))
    if faults:
        raise UserError(f'{len(faults):,} fault(s). Mend each, or take the video out.')
    print('No faults.')
