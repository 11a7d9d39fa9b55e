import math

import pytest
import torch

from mmcil.memory import FrozenRecognizer
from mmcil.memory.frame_condenser import FrameCondenser
from mmcil.runtime.precision import Precision
from tests.support.models import random_clips, tiny_model
from tests.support.runs import assert_equal_weights, checkpoint, results, train_tiny

ONLY = dict(alpha=0, beta=0, gamma=0, eta=0)


class Brightness:
    """A model to follow on paper. Its feature is a clip's mean pixel, f, and its logits (f, 0)."""

    pixel_std = torch.tensor(2.0)
    precision = Precision()

    def features(self, clips):
        return clips.flatten(1).mean(dim=1, keepdim=True)

    def logits(self, features):
        return torch.cat([features, torch.zeros_like(features)], dim=1)


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


# Frames 0 and 4 under the weights (1/4, 3/4) mix to 3, and a prompt of 1 makes that 5.
# The clip's feature is 2, and its label 1. The mix moves by 3/4 for each unit of the last weight.
@pytest.mark.parametrize(
    ('factor', 'value', 'slope', 'reaches_prompt'),
    [
        ('alpha', (3 - 2) ** 2, 2 * (3 - 2), False),
        ('beta', math.log(1 + math.exp(3)), sigmoid(3), False),
        ('gamma', (5 - 2) ** 2, 2 * (5 - 2), True),
        ('eta', math.log(1 + math.exp(5)), sigmoid(5), True),
    ],
)
def test_each_term_of_eq_7_and_its_gradient(factor, value, slope, reaches_prompt):
    clips = torch.tensor([0.0, 4.0]).reshape(1, 2, 1, 1, 1)
    weights = torch.tensor([[0.0, math.log(3)]], requires_grad=True)
    prompts = torch.ones(1, 1, 1, 1, 1, requires_grad=True)
    condenser = FrameCondenser(**{**ONLY, factor: 10})
    targets, labels = torch.tensor([[2.0]]), torch.tensor([1])
    loss = condenser.loss(clips, weights, prompts, targets, labels, Brightness())
    on_weights, on_prompt = torch.autograd.grad(loss, [weights, prompts], materialize_grads=True)
    assert loss.item() == pytest.approx(10 * value)
    assert on_weights[0].tolist() == pytest.approx([-7.5 * slope, 7.5 * slope], rel=1e-5)
    assert on_prompt.item() == pytest.approx(10 * slope * 2 * reaches_prompt)


def test_one_adam_step_moves_weights_and_prompt_by_their_own_rates():
    clips = torch.tensor([1.0, 5.0]).reshape(1, 2, 1, 1, 1)
    condenser = FrameCondenser(iters=1, weight_lr=0.5, prompt_lr=0.1)
    # Label 1 wants a darker frame, so the weights go to (0.5, -0.5) and the prompt to -0.1.
    frame = condenser.condense(clips, torch.tensor([1]), Brightness())
    assert frame.item() == pytest.approx(1 + 4 * sigmoid(-1) - 0.1 * 2)


def test_no_steps_give_the_average_frame():
    clips = random_clips(2).float()
    frames = FrameCondenser(iters=0).condense(clips, torch.tensor([0, 1]), Brightness())
    torch.testing.assert_close(frames, clips.mean(dim=1, keepdim=True))


def test_clips_in_a_batch_do_not_affect_each_other_or_the_model():
    model = tiny_model(classes=2)
    before = {name: value.clone() for name, value in model.state_dict().items()}
    frozen, condenser = FrozenRecognizer(model.train(), Precision()), FrameCondenser(iters=2)
    clips, labels = random_clips(3).float(), torch.tensor([0, 1, 0])
    together = condenser.condense(clips, labels, frozen)
    alone = condenser.condense(clips[1:2], labels[1:2], frozen)
    assert (together[1] - alone[0]).abs().mean() < 1e-3 < (alone - clips[1].mean(0)).abs().mean()
    assert_equal_weights(model.state_dict(), before)
    assert all(parameter.grad is None for parameter in model.parameters())


def test_stored_fidelity_orders_as_prompt_then_condensed_then_average(
    data_root, finished_run, tmp_path
):
    condensers = dict(
        prompt=dict(iters=12), condensed=dict(iters=12, prompt=None), average=dict(iters=0)
    )
    errors = []
    for name, condenser in condensers.items():
        options = {'scenario.max_tasks': 1, 'memory.condenser': condenser}
        train_tiny(data_root, tmp_path / name, options, base_from=finished_run)
        errors.append(results(tmp_path / name)['steps'][0]['statistics']['memory']['feature_error'])
        assert checkpoint(tmp_path / name, 0)['parts']['memory']['records'][0]['size'] == 3072
    assert 0 < errors[0] < errors[1] < errors[2]
