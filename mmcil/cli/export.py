"""Write a run's recognizer as ONNX, which predicts without PyTorch."""

from argparse import ArgumentParser, Namespace

from mmcil.cli.options import add_cfg_options, add_trust


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument('run', metavar='RUN_OR_CHECKPOINT', help='a run means its last task')
    parser.add_argument('--out', metavar='DIR', required=True, help='a new folder')
    parser.add_argument('--int8', action='store_true', help='smaller and faster on a CPU')
    parser.add_argument(
        '--videos',
        nargs='+',
        default=(),
        metavar='VIDEO',
        help="files or folders to check the export on; default: some of the run's own",
    )
    add_trust(parser)
    add_cfg_options(parser)


def run(args: Namespace) -> None:
    from mmcil.apis import export

    export(**{name: value for name, value in vars(args).items() if name != 'command'})
