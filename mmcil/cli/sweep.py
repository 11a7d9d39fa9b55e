"""Train a config over seeds, class orders or option values, and compare the runs."""

import os
from argparse import ArgumentParser, Namespace

from mmcil.cli.options import (
    CONFIG_HELP,
    LazyDictAction,
    add_cfg_options,
    add_data_options,
    add_training_flags,
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument('config', metavar='CONFIG', help=CONFIG_HELP)
    add_data_options(parser)
    parser.add_argument(
        '--work-dir', required=True, metavar='DIR', help='gets a folder for each run'
    )
    parser.add_argument('--seeds', type=int, nargs='+', default=(), metavar='N', help='of training')
    parser.add_argument(
        '--orders', type=int, nargs='+', default=(), metavar='N', help='seeds of the class order'
    )
    parser.add_argument(
        '--vary',
        nargs='+',
        action=LazyDictAction,
        metavar='KEY=VALUES',
        help='such as memory.per_class=1,2,5; several keys give every combination',
    )
    add_training_flags(parser)
    add_cfg_options(parser)


def run(args: Namespace) -> None:
    from mmcil.apis import sweep

    table = sweep(**{name: value for name, value in vars(args).items() if name != 'command'})
    if os.environ.get('RANK', '0') == '0':
        print(f'\n{table}', end='')
