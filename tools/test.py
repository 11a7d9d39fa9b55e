"""`mmcil test`, with MMAction2's arguments: test.py CONFIG CHECKPOINT [options]."""

import sys

from mmcil.cli.main import main

arguments = sys.argv[1:]
if arguments and not arguments[0].startswith('-'):
    arguments.insert(0, '--config')
sys.exit(main(['test', *arguments]))
