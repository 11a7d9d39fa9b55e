import os
import sys
import time
from argparse import ArgumentParser
from collections.abc import Sequence
from io import TextIOWrapper

from mmcil import __version__
from mmcil.cli import (
    check,
    config,
    demo,
    export,
    extend,
    extract,
    forget,
    predict,
    prepare,
    report,
    sweep,
    test,
    train,
)
from mmcil.cli.failures import failures_explained, output_is_closed
from mmcil.errors import UserError

COMMANDS = dict(
    demo=demo,
    prepare=prepare,
    check=check,
    extract=extract,
    train=train,
    sweep=sweep,
    extend=extend,
    forget=forget,
    predict=predict,
    export=export,
    test=test,
    report=report,
    config=config,
)
_FOR_ONE_RANK = ('prepare', 'check', 'report', 'config', 'export', 'forget')


def main(argv: Sequence[str] | None = None) -> int:
    parser = ArgumentParser(prog='mmcil', description='Class-incremental learning for video.')
    parser.add_argument('--version', action='version', version=f'mmcil {__version__}')
    commands = parser.add_subparsers(dest='command', metavar='COMMAND', required=True)
    for name, command in COMMANDS.items():
        summary = command.__doc__
        command.add_arguments(commands.add_parser(name, help=summary, description=summary))
    # Before PyTorch is imported. Its threads would otherwise spin for long between operations,
    # and keep the cores from another run on this machine.
    os.environ.setdefault('GOMP_SPINCOUNT', '1000')
    args = parser.parse_args(argv)
    if isinstance(sys.stdout, TextIOWrapper):
        # A name that the terminal's encoding lacks is shown escaped, and ends no command.
        sys.stdout.reconfigure(errors='backslashreplace')
    is_main_rank = os.environ.get('RANK', '0') == '0'
    if args.command in _FOR_ONE_RANK and not is_main_rank:
        return 0
    try:
        with failures_explained():
            COMMANDS[args.command].run(args)
            sys.stdout.flush()
    except UserError as error:
        if not is_main_rank:
            # If rank 0 has the same error, it says so, and torchrun ends us before we repeat it.
            time.sleep(10)
        print(f'\nError: {error}', file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print('\nInterrupted.', file=sys.stderr)
        return 130
    except BrokenPipeError:
        if not output_is_closed():
            raise
        # As after `| head`. Python would flush, and fail, once more on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    if 'RANK' in os.environ and 'torch' in sys.modules:
        from mmcil.runtime.ranks import leave_group

        leave_group()
    return 0
