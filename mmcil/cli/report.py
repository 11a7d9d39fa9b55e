"""Compare runs, in a table and in one HTML page."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from mmcil.errors import UserError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        'runs', nargs='+', metavar='RUN', help='a folder, or NAME=FOLDER; seeds are averaged'
    )
    parser.add_argument(
        '--out', metavar='FILE', help='default: report.html; .md, .csv or .tex give the table alone'
    )
    parser.add_argument(
        '--format',
        choices=['text', 'markdown', 'csv', 'latex'],
        default='text',
        help='of the table that is printed',
    )


def run(args: Namespace) -> None:
    from mmcil.apis import report
    from mmcil.visualization.page import MARK

    out = Path(args.out or 'report.html')
    if args.out is None and out.is_file() and MARK.encode() not in out.read_bytes():
        raise UserError(f'There is a {out} here that mmcil did not write. Name a file with --out.')
    print(report(args.runs, out=out, format=args.format), end='')
    print(f'Wrote {out}.', file=sys.stderr)
