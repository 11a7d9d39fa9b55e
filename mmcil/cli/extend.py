"""Teach a finished run one more task, without its old videos."""

from argparse import ArgumentParser, Namespace

from mmcil.cli.options import add_cfg_options, add_names, add_training_flags, add_trust


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument('run', metavar='RUN', help='the earlier run, which is left as it is')
    parser.add_argument(
        '--data-root',
        metavar='ROOT',
        help='what `mmcil prepare` wrote of the new videos',
    )
    parser.add_argument('--work-dir', metavar='NEW_RUN', required=True, help='a new folder')
    add_names(parser)
    add_training_flags(parser)
    add_trust(parser)
    add_cfg_options(parser)


def run(args: Namespace) -> None:
    from mmcil.apis import extend

    extend(**{name: value for name, value in vars(args).items() if name != 'command'})
