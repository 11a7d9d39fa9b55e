"""A checkpoint's records of tasks, videos and settings, without what is being forgotten."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch

from mmcil.datasets.locations import earlier_config
from mmcil.engine.checkpoints.format import SECONDS, Checkpoint
from mmcil.evaluation.results import StepResult
from mmcil.structures import Removal

# They tell how the earlier run was started, and lead to it.
_DROPPED_KEYS = ('base_from', 'extends', 'experiment_name')


def scrubbed(
    stored: Checkpoint,
    config: Mapping[str, Any],
    removal: Removal,
    labels_by_video: Mapping[str, str],
    marks: torch.Tensor,
) -> Checkpoint:
    """``stored`` without the removed names, and without tasks that have no class left.

    Args:
        stored: A finished task's checkpoint. Its weights and parts are left to the caller.
        config: Its config.
        removal: What goes.
        labels_by_video: The class of each held-out video, by its key, as far as that is known.
        marks: Those of the training videos that go.
    """
    kept = {removal.classes[label] for label in removal.kept_labels}
    gone = set(removal.classes) - kept
    indices = [index for index, task in enumerate(stored['tasks']) if kept.intersection(task)]
    tasks = [[name for name in stored['tasks'][index] if name in kept] for index in indices]

    def held_out(index: int) -> dict[str, int]:
        # Where a task loses a class, a video of an unknown class may be of that one.
        is_whole = not gone.intersection(stored['tasks'][index])
        return {
            key: size
            for key, size in stored['held_out'][index].items()
            if (is_whole or labels_by_video.get(key) in kept) and not removal.names_video(key, size)
        }

    def trained_on(index: int) -> torch.Tensor | None:
        own = stored['trained_on'][index]
        return None if own is None else own[~torch.isin(own, marks)]

    metainfo = dict(stored['metainfo'])
    if SECONDS in metainfo:
        metainfo[SECONDS] = [metainfo[SECONDS][index] for index in indices]

    return {
        **stored,
        'config': _config_without(config, gone, tasks, indices),
        'tasks': tasks,
        'metainfo': metainfo,
        'held_out': list(map(held_out, indices)),
        'trained_on': list(map(trained_on, indices)),
        'steps': [_unscored(stored['steps'][old], new, kept) for new, old in enumerate(indices)],
    }


def _unscored(step: StepResult, index: int, kept: Collection[str]) -> StepResult:
    """Its scores were those of a model that knew more."""
    return {
        **step,
        'classes': [name for name in step['classes'] if name in kept],
        'metrics': {},
        'per_task': {},
        'videos': [0] * (index + 1),
        'statistics': {},
    }


def _config_without(
    config: Mapping[str, Any], gone: set[str], tasks: list[list[str]], indices: Sequence[int]
) -> dict[str, Any]:
    config = dict(_without(config, gone), scenario=dict(type='mmcil.Extension', earlier=tasks))
    entries, first = [], 0
    for entry in config.pop('earlier_data', None) or []:
        if count := sum(first <= index < first + entry['tasks'] for index in indices):
            entries.append(dict(entry, tasks=count))
        first += entry['tasks']
    if indices[-1] < first:
        # No task of its own data is left, so the latest of the earlier data takes that place.
        latest = earlier_config(entries.pop())
        config.pop('class_names', None)
        config |= {key: latest[key] for key in ('data_root', 'class_names') if key in latest}
        for key in latest.keys() & {'val_dataloader', 'test_dataloader'}:
            config[key] = {**config[key], **latest[key]}
    return dict(config, earlier_data=entries) if entries else config


def _without(value: Any, gone: set[str], key: str = '') -> Any:
    if isinstance(value, Mapping):
        own = (name for name in value if name not in _DROPPED_KEYS)
        return {name: _without(value[name], gone, name) for name in own}
    if not isinstance(value, list | tuple):
        return value
    if key == 'class_names':  # A name's place is its label in the user's lists.
        return [f'forgotten {place}' if one in gone else one for place, one in enumerate(value)]
    if key in ('names', 'domains'):
        return [one for one in value if one not in gone]
    if key == 'aliases':
        return [pair for pair in value if not gone.intersection(pair)]
    return type(value)(_without(one, gone) for one in value)
