import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize

from mmcil.memory.herding import Herding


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
