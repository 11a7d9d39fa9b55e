"""A bug in a user's module keeps its traceback. A wrong argument to it does not need one."""

import pytest
import torch
from mmcv.transforms import BaseTransform

from mmcil.apis import UserError
from mmcil.distillers import Distiller
from mmcil.models import ResNetTSM
from mmcil.registry import DISTILLERS, MODELS, TRANSFORMS
from tests.support.runs import tiny_config, train_tiny


@DISTILLERS.register_module()
class Faulty(Distiller):
    def __init__(self, fault=None, **arguments):
        super().__init__(**arguments)
        if fault == 'attribute':
            self.weight = self.wieght
        if fault == 'library':
            torch.nn.Linear(None, 1)
        if fault == 'rejected':
            raise ValueError('no such thing.')

    def __call__(self, step):
        return {}


@MODELS.register_module()
class FaultyBackbone(ResNetTSM):
    def forward(self, frames):
        return frames @ torch.ones(5, 5)


@TRANSFORMS.register_module()
class FaultyStep(BaseTransform):
    def transform(self, results):
        return results['imsg']


def distiller(**arguments):
    return {'distillers.own': dict(type='mmcil.Faulty', **arguments)}


@pytest.mark.parametrize(
    ('options', 'kind'),
    [
        (distiller(fault='attribute'), AttributeError),
        (distiller(fault='library'), TypeError),
        ({'model.backbone.type': 'mmcil.FaultyBackbone'}, RuntimeError),
    ],
)
def test_a_bug_is_not_blamed_on_the_config(options, kind, data_root, tmp_path):
    with pytest.raises(kind) as caught:
        train_tiny(data_root, tmp_path, options)
    assert any(str(entry.path) == __file__ for entry in caught.traceback[1:])


def test_a_bug_in_a_transform_is_not_blamed_on_the_video(data_root, tmp_path):
    steps = [dict(type='mmcil.FaultyStep'), *tiny_config().train_dataloader.dataset.pipeline]
    with pytest.raises(KeyError, match='imsg'):
        train_tiny(data_root, tmp_path, {'train_dataloader.dataset.pipeline': steps})


@pytest.mark.parametrize(
    'arguments', [dict(fault='rejected'), dict(samples='some'), dict(wieght=1)]
)
def test_a_wrong_argument_is(arguments, data_root, tmp_path):
    with pytest.raises(UserError, match=r'Config key `distillers\.own` is wrong'):
        train_tiny(data_root, tmp_path, distiller(**arguments))
