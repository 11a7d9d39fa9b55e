"""Write the features that a captioning config trains on. A stopped run continues."""

from argparse import ArgumentParser, Namespace

from mmcil.cli.options import add_cfg_options

_DEFAULT_CONFIG = 'mcf_vc/sgn_msrvtt1k'


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument('data_root', metavar='ROOT', help='what `mmcil prepare` wrote')
    parser.add_argument(
        '--config',
        default=_DEFAULT_CONFIG,
        help=f'a config file, or a shipped name (default: {_DEFAULT_CONFIG})',
    )
    parser.add_argument('--amp', action='store_true', help='mixed precision, on GPU or CPU')
    add_cfg_options(parser)


def run(args: Namespace) -> None:
    from mmcil.apis import extract

    extract(**{name: value for name, value in vars(args).items() if name != 'command'})
