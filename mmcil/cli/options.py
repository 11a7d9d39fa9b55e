"""Options that several commands share."""

from argparse import Action, ArgumentParser, Namespace
from typing import Any

CONFIG_HELP = 'a config file, or a shipped name such as framemaker/tsm_r34_ucf101'


def add_data_options(parser: ArgumentParser) -> None:
    parser.add_argument('--data-root', metavar='ROOT', help='what `mmcil prepare` wrote')
    parser.add_argument('--split', choices=['test', 'val'], help='the list to score on')


def add_names(parser: ArgumentParser) -> None:
    parser.add_argument(
        '--names', nargs='+', default=(), metavar='NAME', help='classes to learn without a video'
    )


def add_training_flags(parser: ArgumentParser) -> None:
    parser.add_argument('--resume', action='store_true', help='continue the run in --work-dir')
    parser.add_argument('--amp', action='store_true', help='mixed precision, on GPU or CPU')
    parser.add_argument(
        '--auto-scale-lr', action='store_true', help='scale the rates with the global batch size'
    )


def add_trust(parser: ArgumentParser) -> None:
    parser.add_argument(
        '--trust', action='store_true', help='import and build all that the checkpoint names'
    )


def add_cfg_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        '--cfg-options',
        nargs='+',
        action=LazyDictAction,
        metavar='KEY=VALUE',
        help='config overrides, such as memory.per_class=5 or scenario.tasks="[[run,sit],[wave]]"',
    )


class LazyDictAction(Action):
    """MMEngine's ``DictAction``, imported on use so that ``--help`` answers at once."""

    def __call__(
        self, parser: ArgumentParser, namespace: Namespace, values: Any, option: str | None = None
    ) -> None:
        from mmengine.config import DictAction

        for value in values:
            try:
                DictAction(self.option_strings, self.dest)(parser, namespace, [value], option)
            except (AssertionError, ValueError):
                parser.error(f'{option} takes KEY=VALUE with closed brackets, not {value!r}')
