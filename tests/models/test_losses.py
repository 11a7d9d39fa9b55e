import math
from types import SimpleNamespace

import pytest
import torch

from mmcil.errors import UserError
from mmcil.models.losses.nca import NCALoss
from mmcil.models.losses.sigmoid import SigmoidLoss
from mmcil.structures import Task


def test_nca_of_a_worked_example():
    # The first row gives log(2 e^0) - 2 * (0.9 - 0.6). The second leads by more, and gives 0.
    scores = torch.tensor([[0.9, 0, 0], [-1, 1, -1]], requires_grad=True)
    nca = NCALoss(margin=0.6, scale=2)
    loss = nca(scores, torch.tensor([0, 1]))
    assert loss.item() == pytest.approx((math.log(2) - 0.6) / 2, rel=1e-5)
    loss.backward()
    assert scores.grad.flatten().tolist() == pytest.approx([-1, 0.5, 0.5, 0, 0, 0])
    assert nca.scale.grad.item() == pytest.approx(-0.3 / 2)


def test_nca_of_a_single_class_is_zero_with_a_zero_gradient():
    scores = torch.zeros(2, 1, requires_grad=True)
    loss = NCALoss()(scores, torch.tensor([0, 0]))
    loss.backward()
    assert (loss.item(), scores.grad.tolist()) == (0, [[0], [0]])


def test_ncas_scale_never_turns_the_loss_around():
    """The label leads by less than the margin, so each step would lower the scale."""
    nca, scores = NCALoss(margin=0.6), torch.tensor([[0.5, 0.4, 0.4]], requires_grad=True)
    optimizer = torch.optim.SGD(nca.parameters(), lr=0.1, momentum=0.9)
    for _ in range(40):
        scores.grad = None
        optimizer.zero_grad()
        nca(scores, torch.tensor([0])).backward()
        optimizer.step()
    assert scores.grad.flatten().tolist() == pytest.approx([-1, 0.5, 0.5])


def test_nca_refuses_soft_labels():
    with pytest.raises(UserError, match='soft labels'):
        NCALoss()(torch.zeros(1, 2), torch.tensor([[0.9, 0.1]]))


# The outputs are 3/4, 1/2 and 1/4, the first class is old, and the labels are 0 and 1.
@pytest.mark.parametrize(
    ('classes', 'likelihood', 'old_slopes'),
    [('new', (3 / 8) ** 2, [0, 0]), ('all', (3 / 8) ** 2 * 3 / 4 * 1 / 4, [-1 / 8, 3 / 8])],
)
@pytest.mark.parametrize('labels', [[0, 1], [[1.0, 0, 0], [0, 1, 0]]], ids=['hard', 'soft'])
def test_the_sigmoid_loss_sums_over_its_classes(classes, likelihood, old_slopes, labels):
    logits = torch.tensor([[math.log(3), 0, -math.log(3)]] * 2, requires_grad=True)
    sigmoid = SigmoidLoss(classes)
    sigmoid.begin_task(SimpleNamespace(task=Task(1, ('b', 'c'), ('a',))))
    loss = sigmoid(logits, torch.tensor(labels))
    assert loss.item() == pytest.approx(-math.log(likelihood) / 2)
    loss.backward()
    assert logits.grad[:, 0].tolist() == pytest.approx(old_slopes)
    assert logits.grad[:, 1].tolist() == pytest.approx([1 / 4, -1 / 4])
