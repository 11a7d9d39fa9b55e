"""Train on a scenario's tasks, one after another."""

from argparse import ArgumentParser, Namespace

from mmcil.cli.options import (
    CONFIG_HELP,
    add_cfg_options,
    add_data_options,
    add_names,
    add_training_flags,
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument('config', metavar='CONFIG', help=CONFIG_HELP)
    add_data_options(parser)
    parser.add_argument('--work-dir', metavar='RUN', help='default: work_dirs/METHOD/CONFIG')
    parser.add_argument('--seed', type=int, metavar='N', help='default: 0; not the class order')
    parser.add_argument(
        '--base-from', metavar='CHECKPOINT', help='take this finished base task, and train the rest'
    )
    add_names(parser)
    add_training_flags(parser)
    add_cfg_options(parser)


def run(args: Namespace) -> None:
    from mmcil.apis import train

    train(**{name: value for name, value in vars(args).items() if name != 'command'})
