import pytest
import torch
from torch import nn

from mmcil.errors import UserError
from mmcil.models.layer_outputs import read_layers

VIDEO = torch.arange(2 * 3 * 4 * 5 * 6.0).reshape(2, 3, 4, 5, 6)  # [N, T, C, H, W]


@pytest.mark.parametrize(
    ('output', 'expected'),
    [
        (VIDEO.flatten(0, 1), VIDEO),
        (VIDEO.transpose(1, 2), VIDEO),
        (VIDEO[..., 0].flatten(0, 1).transpose(1, 2), VIDEO[..., :1]),
        (VIDEO[..., 0, 0].flatten(0, 1), VIDEO[..., :1, :1]),
        (VIDEO[:, 0, :, 0, 0], VIDEO[:, :1, :, :1, :1]),
    ],
    ids=['2d maps', '3d maps', 'tokens', 'frame features', 'logits'],
)
def test_every_layout_is_read_as_one(output, expected):
    model = nn.Sequential(nn.Identity())
    with read_layers(model, ['0'], batch_size=2) as outputs:
        model(output)
    assert torch.equal(outputs['0'], expected)


def test_an_early_stop_skips_later_layers_and_leaves_no_hook():
    model = nn.Sequential(nn.Identity(), nn.Linear(99, 1))
    with read_layers(model, ['0'], batch_size=1, stop_early=True) as outputs:
        model(torch.ones(1, 2))
    assert model(torch.ones(1, 99)).shape == (1, 1)
    assert outputs['0'].shape == (1, 1, 2, 1, 1)


def test_a_layer_that_never_runs_is_named():
    model = nn.ModuleDict(dict(used=nn.Identity(), idle=nn.Identity()))
    with pytest.raises(UserError, match="'idle'"), read_layers(model, ['idle'], batch_size=1):
        model['used'](torch.ones(1, 1))
