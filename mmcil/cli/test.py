"""Score a checkpoint again, as its run did."""

from argparse import ArgumentParser, Namespace

from mmcil.cli.options import add_cfg_options, add_data_options, add_trust


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument('run', metavar='RUN_OR_CHECKPOINT', help='a run means its last task')
    add_data_options(parser)
    parser.add_argument('--config', help='use this config in place of the stored one')
    add_trust(parser)
    add_cfg_options(parser)


def run(args: Namespace) -> None:
    from mmcil.apis import score
    from mmcil.runtime.console import show
    from mmcil.visualization.tables import scores_table

    scores = score(**{name: value for name, value in vars(args).items() if name != 'command'})
    show(scores_table(scores))
