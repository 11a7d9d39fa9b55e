"""Take classes or videos out of a run."""

from argparse import ArgumentParser, Namespace

from mmcil.cli.options import add_trust


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument('run', metavar='RUN', help='it is left as it is: delete it afterwards')
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument('--classes', nargs='+', default=(), metavar='NAME', help='by their names')
    what.add_argument(
        '--videos', nargs='+', default=(), metavar='FILE', help='a file that is gone serves too'
    )
    parser.add_argument('--work-dir', metavar='NEW_RUN', required=True, help='a new folder')
    add_trust(parser)


def run(args: Namespace) -> None:
    from mmcil.apis import forget

    forget(**{name: value for name, value in vars(args).items() if name != 'command'})
