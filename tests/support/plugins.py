"""Hooks and parts that watch or disturb a run, registered as a user's would be."""

import os
import signal
from pathlib import Path

import torch
from mmengine.hooks import Hook

from mmcil.distillers import Distiller
from mmcil.registry import DISTILLERS, HOOKS, MODELS, PARAMETER_SELECTORS
from mmcil.selectors import ParameterSelector


class Stopped(BaseException):
    """Ends a run as abruptly as a kill, as far as its files go."""


@HOOKS.register_module()
class StopAtIteration(Hook):
    def __init__(self, iteration, kill=False):
        self.iteration = iteration
        self.kill = kill

    def after_train_iter(self, runner, **_):
        if runner.iter == self.iteration:
            if self.kill:
                os.kill(os.getpid(), signal.SIGKILL)
            raise Stopped


@HOOKS.register_module()
class DeleteTrainingVideos(Hook):
    def after_task(self, runner, task):
        root = Path(runner.cfg.data_root)
        for line in (root / 'train.txt').read_text().splitlines():
            if line.split('/')[0] in task.new_classes:
                (root / 'videos' / line.split()[0]).unlink()


@HOOKS.register_module()
class SaveEachRank(Hook):
    def after_task(self, runner, task):
        state = dict(weights=runner.model.state_dict(), parts=runner.train_loop.method.state_dict())
        torch.save(state, Path(runner.work_dir, f'rank_{runner.rank}_after_{task.index}.pt'))


@HOOKS.register_module()
class Watch(Hook):
    """Keeps what each iteration saw."""

    seen = []  # noqa: RUF012

    def before_run(self, runner):
        Watch.seen = []

    def after_train_iter(self, runner, batch_idx, data_batch, outputs):
        Watch.seen.append(
            dict(
                epoch=runner.epoch,
                rates=sorted(
                    {group['lr'] for group in runner.optim_wrapper.optimizer.param_groups}
                ),
                outputs=runner.model.cls_head.num_classes,
                samples=[
                    (one.key, int(one.gt_label), one.from_memory)
                    for one in data_batch['data_samples']
                ],
                losses=set(outputs),
            )
        )


@DISTILLERS.register_module()
class Spy(Distiller):
    """Keeps its steps, and adds no loss."""

    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.steps = []

    def __call__(self, step):
        self.steps.append(step)
        return {}


@DISTILLERS.register_module()
class Counting(Distiller):
    """Has state that shapes training, so it must survive a resume."""

    calls = 0

    def __call__(self, step):
        self.calls += 1
        return dict(loss=1e-3 * self.calls * step.model.cls_head.fc_cls.weight.square().sum())

    def state_dict(self):
        return dict(calls=self.calls)

    def load_state_dict(self, state):
        self.calls = state['calls']


@PARAMETER_SELECTORS.register_module()
class FreezeAfterBase(ParameterSelector):
    def select(self, context):
        return {
            name: torch.full(parameter.shape, context.task.index == 0)
            for name, parameter in context.model.named_parameters()
        }


@MODELS.register_module()
class NoBlending:
    def __call__(self, inputs, data_samples):
        return inputs, data_samples
