"""Name the class of each video, or caption it."""

import json
import sys
from argparse import ArgumentParser, Namespace
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

from mmcil.cli.options import add_cfg_options, add_trust
from mmcil.errors import UserError, some

if TYPE_CHECKING:
    from mmcil.apis import Prediction


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument('run', metavar='RUN_OR_CHECKPOINT', help='a run means its last task')
    parser.add_argument('videos', nargs='+', metavar='VIDEO', help='a file, or a folder of them')
    parser.add_argument(
        '--by', choices=['head', 'nme'], default='head', help='nme is the nearest class mean'
    )
    parser.add_argument('--top', type=int, default=3, metavar='K', help='classes to give (3)')
    parser.add_argument('--json', action='store_true', help='one object a line')
    add_trust(parser)
    add_cfg_options(parser)


def run(args: Namespace) -> None:
    errors: list[UserError] = []
    options = {name: value for name, value in vars(args).items() if name not in ('command', 'json')}
    # MMEngine logs to standard output, which is for the answers alone.
    with redirect_stdout(sys.stderr):
        from mmcil.apis import predict
        from mmcil.runtime.console import show

        predictions = predict(**options, on_error=errors.append)
    for prediction in predictions:
        show(_as_json(prediction) if args.json else _as_text(prediction))
    if errors:
        count = f'{len(errors):,} of {len(errors) + len(predictions):,} video(s) did not load.'
        raise UserError('\n'.join([count, *map(str, errors)]))


def _as_json(prediction: 'Prediction') -> str:
    fields = ('video', 'label', 'scores') if prediction.caption is None else ('video', 'caption')
    return json.dumps({name: getattr(prediction, name) for name in fields})


def _as_text(prediction: 'Prediction') -> str:
    scores = ', '.join(f'{name} {score:.3f}' for name, score in prediction.scores.items())
    return f'{some([prediction.video])}: {scores or prediction.caption}'
