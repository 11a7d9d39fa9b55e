import os
import sys

import pytest
import torch
from mmengine.device import get_device

from mmcil.apis import Predictor, score
from mmcil.errors import UserError
from mmcil.runtime import devices
from mmcil.runtime.launch import usable_cores
from tests.support.launching import run
from tests.support.runs import results


@pytest.mark.parametrize(
    ('change', 'message'),
    [
        ({}, None),
        (dict(cuda=None), 'built for the CPU alone'),
        (dict(available=False), 'driver is too old.*cu126'),
        (dict(capability=(7, 0)), 'no kernels for the V100.*cu126'),
        (dict(capability=(13, 0)), None),
        (dict(capability=(10, 0)), 'no kernels.*newer build'),
        (dict(cuda=None, device='cpu'), None),
        (dict(device='cuda:8'), 'no cuda:8, since PyTorch sees 8'),
        (dict(available=False, count=0, device='cuda'), 'sees 0'),
        (dict(device='mps'), "must be 'cpu', 'cuda'"),
        (dict(available=False, count=0), None),
        (dict(available=False, visible=''), None),
        (dict(cuda=None, files=[]), None),
    ],
)
def test_gpus_that_are_there_and_unusable_stop_a_run(change, message, monkeypatch):
    machine = dict(
        files=['gpu'], visible='0', cuda='13.0', available=True, count=8, capability=(9, 0)
    )
    machine |= change
    monkeypatch.setenv('CUDA_VISIBLE_DEVICES', machine['visible'])
    monkeypatch.setattr(devices, '_device_files', lambda: machine['files'])
    monkeypatch.setattr(torch.version, 'cuda', machine['cuda'])
    for name, value in dict(
        is_available=machine['available'],
        device_count=machine['count'],
        get_device_capability=machine['capability'],
        get_arch_list=['sm_75', 'sm_90a', 'sm_120', 'compute_120'],
        get_device_name='V100',
        current_device=3,
    ).items():
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    if message is None:
        on_gpu = machine['available'] and machine.get('device') != 'cpu'
        assert str(devices.choose_device(machine.get('device'))) == ('cuda:3' if on_gpu else 'cpu')
    else:
        with pytest.raises(UserError, match=message):
            devices.choose_device(machine.get('device'))


def test_the_cpu_can_be_chosen_beside_a_gpu_that_is_unusable(finished_run, videos, monkeypatch):
    monkeypatch.delenv('CUDA_VISIBLE_DEVICES')
    monkeypatch.setattr(devices, '_device_files', lambda: ['gpu'])
    monkeypatch.setattr(torch.version, 'cuda', None)
    for command in (Predictor, score):
        with pytest.raises(UserError, match=r'built for the CPU alone.*--device cpu'):
            command(finished_run)
    assert Predictor(finished_run, device='cpu')(next(videos.glob('*/*.mp4'))).label
    last = results(finished_run)['steps'][-1]
    assert score(finished_run, device='cpu')['metrics'] == last['metrics']


def test_a_choice_of_the_cpu_holds_for_mmengine_and_ends_with_its_command(monkeypatch):
    monkeypatch.setattr(devices.mmengine_devices, 'DEVICE', 'cuda')
    monkeypatch.setattr(torch.cuda, 'is_available', lambda: True)
    with devices.on_device('cpu'), devices.on_device(None):
        assert get_device() == devices.Precision.from_optim_wrapper({}).device_type == 'cpu'
    assert get_device() == devices.Precision.from_optim_wrapper({}).device_type == 'cuda'


@pytest.mark.parametrize(('asked', 'cores'), [('', 3), ('2', 2), ('1,1', 1), ('8', 3), ('x', 3)])
def test_an_export_keeps_to_the_allowed_cores(asked, cores, monkeypatch):
    monkeypatch.setenv('OMP_NUM_THREADS', asked)
    monkeypatch.setattr(os, 'sched_getaffinity', lambda _: {0, 2, 5})
    assert usable_cores() == cores


def test_windows_is_advised_to_use_wsl():
    program = (
        'import sys, numpy; from mmcil.cli.main import main; sys.platform = "win32"; '
        'sys.stderr = sys.stdout; print(main(["train", "starter/actions"]))'
    )
    assert run(sys.executable, '-c', program).split()[-5:] == ['WSL', 'for', 'the', 'rest.', '1']


@pytest.mark.slow
def test_the_check_of_a_gpu_machine_says_that_there_is_none():
    assert 'no GPU' in run(sys.executable, 'tools/check_gpu.py')
