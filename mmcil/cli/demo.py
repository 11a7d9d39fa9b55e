"""Watch fine-tuning forget and FrameMaker remember, on generated videos."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument('kind', nargs='?', choices=['recognition'], default='recognition')
    parser.add_argument('--work-dir', type=Path, metavar='DIR', help='default: a temporary folder')


def run(args: Namespace) -> None:
    from mmcil.apis.demo import run_demo

    run_demo(args.work_dir)
