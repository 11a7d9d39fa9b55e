import pytest
import torch
from torch import nn

from mmcil.errors import UserError
from mmcil.models.layer_outputs import layer_gradients, read_layers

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


class _Pathways(torch.nn.Module):
    def forward(self, x):
        return 2 * x, [3 * x, 5 * x]


def test_an_item_of_a_tuple_is_read_by_its_place():
    model, x = torch.nn.Sequential(_Pathways()), torch.ones(2, 3)
    with read_layers(model, ['0:0', '0:1:-1'], 2) as outputs:
        model(x)
    assert {name: float(one.mean()) for name, one in outputs.items()} == {'0:0': 2, '0:1:-1': 5}
    gradients = layer_gradients(model, ['0:1:0'], 2, lambda: 7 * model(x)[1][0].sum())
    assert (gradients['0:1:0'] == 7).all()
    for name, message in {'0': "Name one, as in '0:0'", '0:2': 'has no item 2'}.items():
        with pytest.raises(UserError, match=message), read_layers(model, [name], 2):
            model(x)
