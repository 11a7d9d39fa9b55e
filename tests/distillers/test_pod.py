import math

import numpy as np
import pytest
import torch

from mmcil.distillers.pod import PODDistiller
from mmcil.structures import Step, Task

# Four seen classes and one new, so the factor is 2.
TASK = Task(1, ('d',), ('a', 'b', 'c'))


def losses(student, teacher, **arguments):
    stages = [name for name in student if name != 'features']
    distiller = PODDistiller(stages, 'features', **arguments)
    summaries = [one and distiller.summarize(one) for one in (student, teacher)]
    return distiller(Step(None, *summaries, {}, TASK))


def outputs(frame, features):
    return dict(
        stage=torch.tensor(frame).reshape(1, 1, 1, 2, 2),
        features=torch.tensor(features).reshape(1, 1, 2, 1, 1),
    )


def random_outputs():
    shapes = dict(early=(3, 2, 4, 5, 6), late=(3, 2, 7, 2, 3), features=(3, 2, 7, 1, 1))
    return {name: torch.randn(shape, requires_grad=True) for name, shape in shapes.items()}


def test_a_worked_example():
    # Row and column energies: (9, 0, 9, 0) against (4, 0, 0, 4). As unit vectors they are 1 apart.
    student = outputs([[3.0, 0.0], [0.0, 0.0]], [3.0, 4.0])
    teacher = outputs([[0.0, -2.0], [0.0, 0.0]], [1.0, 0.0])
    found = losses(student, teacher)
    assert found['loss_spatial'].item() == pytest.approx(2 * 3 * 1)
    assert found['loss_flat'].item() == pytest.approx(2 * (1 - 0.6))


def test_it_equals_plain_loops_over_stages_clips_and_frames():
    student, teacher = random_outputs(), random_outputs()

    def unit(vector):
        return vector / math.sqrt(sum(vector**2))

    def profile(frame):
        energy = frame.detach().numpy() ** 2
        return unit(np.concatenate([energy.sum(axis=1).ravel(), energy.sum(axis=2).ravel()]))

    def feature(clip):
        return unit(sum(clip.detach().numpy()).ravel())

    spatial = [
        math.dist(profile(student[stage][clip, frame]), profile(teacher[stage][clip, frame]))
        for stage in ('early', 'late')
        for clip in range(3)
        for frame in range(2)
    ]
    flat = [1 - feature(student['features'][n]) @ feature(teacher['features'][n]) for n in range(3)]
    found = losses(student, teacher, spatial_weight=0.5, flat_weight=7)
    assert found['loss_spatial'].item() == pytest.approx(2 * 0.5 * np.mean(spatial), rel=1e-5)
    assert found['loss_flat'].item() == pytest.approx(2 * 7 * np.mean(flat), rel=1e-5)


@pytest.mark.parametrize(
    ('term', 'layer'),
    [('loss_spatial', 'early'), ('loss_spatial', 'late'), ('loss_flat', 'features')],
)
def test_a_step_against_the_gradient_lowers_each_term(term, layer):
    student, teacher = random_outputs(), random_outputs()
    before = losses(student, teacher)[term]
    (gradient,) = torch.autograd.grad(before, student[layer])
    assert losses({**student, layer: student[layer] - gradient}, teacher)[term] < before


@pytest.mark.parametrize('scale', [1, 0], ids=['equal to the teacher', 'all channels dead'])
def test_gradients_are_finite_where_the_distance_is_zero(scale):
    student = random_outputs()
    scaled = {name: scale * maps for name, maps in student.items()}
    found = losses(scaled, {name: maps.detach() for name, maps in scaled.items()})
    assert found['loss_spatial'] == 0
    sum(found.values()).backward()
    assert all(maps.grad.isfinite().all() for maps in student.values())


def test_the_base_task_has_no_teacher_and_no_loss():
    assert losses(random_outputs(), None) == {}
