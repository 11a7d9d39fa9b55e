import os
from datetime import timedelta

import pytest
import torch

from mmcil.errors import UserError
from mmcil.runtime.ranks import join_group

SLURM = dict(SLURM_PROCID='11', SLURM_NTASKS='16', SLURM_LOCALID='3')
MPI = dict(OMPI_COMM_WORLD_RANK='11', OMPI_COMM_WORLD_SIZE='16', OMPI_COMM_WORLD_LOCAL_RANK='3')


@pytest.fixture
def joined(monkeypatch):
    """What each group would have been opened with."""
    calls = []
    monkeypatch.setattr(os, 'environ', dict(os.environ, MASTER_ADDR='127.0.0.1'))
    monkeypatch.setattr(
        torch.distributed, 'init_process_group', lambda _, timeout: calls.append(timeout)
    )
    return calls


@pytest.mark.parametrize(('launcher', 'variables'), [('slurm', SLURM), ('mpi', MPI)])
def test_a_launcher_gets_the_long_timeout_and_the_port(launcher, variables, joined):
    with pytest.raises(UserError, match='Start it under that launcher'):
        join_group(launcher=launcher)
    os.environ.update(variables)
    join_group(port=12345, launcher=launcher)
    assert joined == [timedelta(hours=4)]
    names = ('RANK', 'WORLD_SIZE', 'LOCAL_RANK', 'MASTER_PORT')
    assert [os.environ[name] for name in names] == ['11', '16', '3', '12345']


def test_a_port_that_torchrun_would_ignore_is_refused(joined):
    os.environ.update(RANK='0', MASTER_PORT='1')
    with pytest.raises(ValueError, match='set PORT'):
        join_group(port=2)
