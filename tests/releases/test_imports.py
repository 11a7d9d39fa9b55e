"""Classes are found where users look for them, and where earlier releases had them."""

import sys
from importlib import import_module

import pytest
from mmengine.registry import Registry

from mmcil import registry
from mmcil.moved_modules import MOVED
from tests.support.launching import run
from tests.support.runs import REPOSITORY


def test_a_program_of_the_first_release_still_imports():
    run(sys.executable, REPOSITORY / 'tests/releases/imports_of_0_1_0.py')


@pytest.mark.parametrize(('old', 'new'), MOVED.items())
def test_an_old_path_gives_the_module_itself(old, new):
    assert import_module(f'mmcil.{old}') is import_module(f'mmcil.{new}')


def test_every_registered_class_imports_from_its_package():
    registries = [one for one in vars(registry).values() if isinstance(one, Registry)]
    kinds = [kind for one in registries for kind in one.module_dict.values()]
    own = [kind for kind in kinds if kind.__module__.startswith('mmcil.')]
    assert len(own) > 50
    for kind in own:
        package = import_module('.'.join(kind.__module__.split('.')[:2]))
        assert getattr(package, kind.__name__) is kind
        assert kind.__name__ in package.__all__
