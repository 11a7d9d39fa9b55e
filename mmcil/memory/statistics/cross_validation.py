"""Solves a closed-form head under the settings that its own training videos speak for."""

from copy import deepcopy

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from mmcil.memory.statistics.class_moments import ClassMoments
from mmcil.memory.statistics.kept_features import FOLDS, KeptFeatures
from mmcil.models.heads.calibration import MIN_VIDEOS, calibrated_scale, likeliest_scale
from mmcil.models.heads.closed_form import DEFAULT_SCALE, ClosedFormHead
from mmcil.runtime.draws import draw

# More would take time, and hardly sharpen the choice.
_MAX_SCORED_A_FOLD = 1000


@torch.no_grad()
def fit_head(head: ClosedFormHead, kept: KeptFeatures, rest: ClassMoments) -> dict[str, float]:
    """Solve and calibrate ``head``. Returns its settings, and their cross-validated accuracy.

    Args:
        head: Has a row for each class.
        kept: The videos that take turns at being held out.
        rest: The sums of all other videos, in the head's expanded features.
    """
    candidates = head.candidates()
    evidences, labels = _held_out_evidence(deepcopy(head).cpu().eval(), kept, rest)
    is_validated = len(labels) >= MIN_VIDEOS
    chosen = _choose(evidences, labels) if is_validated else 0

    summary = rest.summary_with(head.expand(kept.features.float()), kept.labels)
    head.solve(summary, **candidates[chosen])
    if summary.means.shape[1] == head.in_channels and summary.counts.any():
        head.nme.fit(summary.means, torch.arange(head.num_classes), head.num_classes)
    head.scale.fill_(calibrated_scale(evidences[chosen], labels) if is_validated else DEFAULT_SCALE)
    head.calibration.fit(head.scale.item() * evidences[chosen], labels)
    if not is_validated:
        return candidates[chosen]
    accuracy = (evidences[chosen].argmax(dim=1) == labels).double().mean().item()
    return dict(candidates[chosen], cross_validated=100 * accuracy)


def _held_out_evidence(
    head: ClosedFormHead, kept: KeptFeatures, rest: ClassMoments
) -> tuple[Tensor, Tensor]:
    """``[candidates, N, classes]``, each from a head that lacked the video; and the N labels."""
    candidates, features = head.candidates(), kept.features.float()
    folds, expanded = kept.folds(rest.counts > 0), head.expand(features)
    found, scored = [torch.empty(len(candidates), 0, head.num_classes)], []
    for fold in range(FOLDS):
        rows = (folds == fold).nonzero().flatten().tolist()
        if rows := sorted(rows, key=lambda row: draw(kept.keys[row]))[:_MAX_SCORED_A_FOLD]:
            summary = rest.summary_with(expanded[folds != fold], kept.labels[folds != fold])
            evidences = []
            for settings in candidates:
                head.solve(summary, **settings)
                evidences.append(head.evidence(features[rows]))
            found.append(torch.stack(evidences))
            scored += rows
    return torch.cat(found, dim=1), kept.labels[scored]


def _choose(evidences: Tensor, labels: Tensor) -> int:
    """The candidate of the lowest log-loss, after each is charged the doubt in its lead.

    So a few videos do not overturn the first one, which is the default.
    """
    # A class with a name or one video is never the right answer here. If it competed, the
    # settings that silence it would win.
    classes, labels = labels.unique(return_inverse=True)
    evidences = evidences[:, :, classes]
    losses = torch.stack(
        [
            cross_entropy(likeliest_scale(one, labels) * one, labels, reduction='none')
            for one in evidences
        ]
    )
    # Every class weighs the same, or large ones would choose what serves them.
    shares = 1 / (labels.bincount()[labels] * len(classes))
    changes = losses - losses[0]
    means = changes @ shares
    errors = ((changes - means[:, None]) * shares).norm(dim=1)
    return int((means + 2 * errors).argmin())
