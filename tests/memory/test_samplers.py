import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize

from mmcil.memory.samplers import Herding, NearestToMean, RandomSampling


@given(st.integers(3, 20), st.integers(0, 99))
def test_it_equals_icarls_algorithm_4(count, seed):
    generator = torch.Generator().manual_seed(seed)
    features = torch.randn(count, 5, dtype=torch.float64, generator=generator)
    units, expected = normalize(features), []
    for _ in range(count):
        unused = [row for row in range(count) if row not in expected]
        gaps = {row: (units.mean(0) - units[[*expected, row]].mean(0)).norm() for row in unused}
        expected.append(min(gaps, key=gaps.get))
    assert Herding().select(features, count) == expected


def test_equal_features_still_give_different_videos():
    assert Herding().select(torch.ones(4, 3), 4) == [0, 1, 2, 3]


def test_nearest_to_mean_ranks_by_direction_and_not_by_length():
    angles = torch.tensor([0.0, 80, 50, 30]).deg2rad()  # The mean points to 40 degrees.
    features = torch.stack([angles.cos(), angles.sin()], dim=1) * torch.tensor(
        [[99], [1], [1], [1]]
    )
    assert set(NearestToMean().select(features, 2)) == {2, 3}
    assert NearestToMean().select(torch.tensor([[1.0, 0], [1, 1], [0, 1], [0, 1]]), 3) == [1, 2, 3]


def test_random_sampling_draws_different_videos_by_the_seed():
    def picks(seed):
        torch.manual_seed(seed)
        return RandomSampling().select(torch.ones(6, 3), 4)

    assert picks(0) == picks(0)
    assert all(len(set(picks(seed))) == 4 for seed in range(30))
    assert {picks(seed)[0] for seed in range(30)} == set(range(6))
