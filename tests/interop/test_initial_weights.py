"""A recognizer's checkpoint as the start of a run."""

from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
import torch

from mmcil.apis import UserError, extend, train
from mmcil.registry import MODELS
from tests.support import stock
from tests.support.runs import checkpoint

UNTRAINED = {'train_cfg.epochs_per_task': 0, 'scenario.max_tasks': 1, 'memory': None}


def saved_recognizer(cfg, path):
    """Weights that no initialisation gives, under a head of 400 classes."""
    backbone = MODELS.build(cfg.model.backbone).named_parameters('backbone')
    state = MODELS.build(cfg.model.backbone).state_dict(prefix='backbone.')
    state |= {name: 0.05 * torch.randn_like(one) for name, one in backbone}
    torch.save(dict(state_dict={**state, 'cls_head.fc_cls.weight': torch.ones(400, 16)}), path)
    return state


def started_from(cfg, data_root, folder, options):
    train(cfg, data_root=data_root, work_dir=folder, cfg_options=UNTRAINED | options)
    return checkpoint(folder, 0)['state_dict']


@pytest.mark.parametrize('key', ['load_from', 'model.backbone.pretrained'])
@pytest.mark.parametrize('model', ['TSN', 'Video Swin', 'VideoMAE', 'SlowFast'])
def test_every_tensor_of_the_backbone_lands(model, key, data_root, tmp_path):
    cfg = stock.incremental_config(tmp_path, model)
    stored = saved_recognizer(cfg, tmp_path / 'k400.pth')
    found = started_from(cfg, data_root, tmp_path / 'run', {key: str(tmp_path / 'k400.pth')})
    assert all(found[name].equal(tensor) for name, tensor in stored.items())
    assert len(found['cls_head.fc_cls.weight']) == 2


@pytest.mark.parametrize('key', ['load_from', 'model.backbone.pretrained'])
@pytest.mark.parametrize('model', ['Video Swin', 'VideoMAE'])
def test_weights_of_another_model_are_an_error(model, key, data_root, tmp_path):
    saved_recognizer(stock.incremental_config(tmp_path, 'TSN'), tmp_path / 'tsn.pth')
    cfg = stock.incremental_config(tmp_path, model)
    with pytest.raises(UserError, match=r'tsn\.pth do not fit'):
        started_from(cfg, data_root, tmp_path / 'run', {key: str(tmp_path / 'tsn.pth')})


def test_image_weights_that_a_backbone_inflates_pass(data_root, tmp_path):
    from torchvision.models import resnet18

    torch.save(image := resnet18().state_dict(), tmp_path / 'image.pth')
    cfg = stock.incremental_config(tmp_path, 'I3D')
    backbone = dict(pretrained=str(tmp_path / 'image.pth'), pretrained2d=True, base_channels=64)
    options = {'model.backbone': backbone, 'model.cls_head.in_channels': 128}
    found = started_from(cfg, data_root, tmp_path / 'run', options)
    torch.testing.assert_close(found['backbone.conv1.conv.weight'].sum(2), image['conv1.weight'])


def test_an_address_is_fetched_and_an_extension_needs_it_no_more(data_root, tmp_path, monkeypatch):
    monkeypatch.setenv('TORCH_HOME', str(tmp_path / 'cache'))
    monkeypatch.setenv('no_proxy', '127.0.0.1')
    cfg = stock.incremental_config(tmp_path, 'TSN')
    stored = saved_recognizer(cfg, tmp_path / 'k400.pth')
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(('127.0.0.1', 0), handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        address = f'http://127.0.0.1:{server.server_port}/k400.pth'
        try:
            started_from(cfg, data_root, tmp_path / 'run', {'load_from': address})
        finally:
            server.shutdown()
    extend(tmp_path / 'run', data_root=data_root, work_dir=tmp_path / 'more')
    found = checkpoint(tmp_path / 'more', 1)['state_dict']
    assert all(found[name].equal(tensor) for name, tensor in stored.items())
