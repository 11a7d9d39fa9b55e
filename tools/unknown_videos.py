"""How well a model tells videos of unknown classes, and whether its confidence is right."""

import json
import sys
from argparse import ArgumentParser
from pathlib import Path

import numpy as np
from scipy.stats import mannwhitneyu

from mmcil.apis import Predictor, UserError
from mmcil.datasets.root import read_classes, read_videos, video_folder
from mmcil.inference.predictor import DEFAULT_KEPT

_BINS = 10


def calibration_error(confidences: np.ndarray, is_right: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, within equally wide bins of confidence."""
    bins = np.minimum(confidences * _BINS, _BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidences - is_right)).sum() / len(bins))


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument('model', help='a run, a checkpoint or an export')
    parser.add_argument('data_root', type=Path, metavar='ROOT', help='it may have more classes')
    parser.add_argument('--split', choices=['test', 'val'], default='test')
    args = parser.parse_args()
    predictor, classes = Predictor(args.model, split_long=False), read_classes(args.data_root)
    videos = read_videos(args.data_root / f'{args.split}.txt', len(classes))
    found = predictor([video_folder(args.data_root) / path for path, _ in videos])
    if found[0].unknown is None:
        raise UserError('This model is not calibrated.')

    truths = np.array([classes[label] for _, label in videos])
    is_known = np.isin(truths, predictor.classes)
    is_right = np.array([next(iter(one.scores)) for one in found]) == truths
    has_label = np.array([one.label is not None for one in found])
    confidence, unknown = np.array([(one.confidence, one.unknown) for one in found]).T
    is_kept = has_label & (unknown <= DEFAULT_KEPT)
    figures = dict(
        accuracy=100 * is_right[is_known].mean(),
        known_kept_by_default=100 * has_label[is_known].mean(),
        known_kept=100 * is_kept[is_known].mean(),
        calibration_error=calibration_error(confidence[is_known], is_right[is_known]),
    )
    # What so few videos would give even if every confidence were exactly right.
    chances = np.random.default_rng(0).random((1000, is_known.sum())) < confidence[is_known]
    errors = [calibration_error(confidence[is_known], one) for one in chances]
    figures['error_by_chance'], figures['confidence'] = np.mean(errors), confidence[is_known].mean()
    if not is_known.all():
        pairs = is_known.sum() * (~is_known).sum()
        for name, scores in dict(auroc=unknown, auroc_of_confidence=-confidence).items():
            figures[name] = 100 * mannwhitneyu(scores[~is_known], scores[is_known])[0] / pairs
        figures['unknown_rejected_by_default'] = 100 * (~has_label[~is_known]).mean()
        figures['unknown_rejected'] = 100 * (~is_kept[~is_known]).mean()
    print(json.dumps({name: round(float(value), 3) for name, value in figures.items()}))


if __name__ == '__main__':
    try:
        main()
    except UserError as error:
        sys.exit(f'Error: {error}')
