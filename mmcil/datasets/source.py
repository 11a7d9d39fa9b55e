"""Serves a data set class by class, under the labels of a run."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from mmcil.errors import UserError, some
from mmcil.registry import DATASETS
from mmcil.structures import Sample


class Source:
    """A split, by class name.

    The data set needs ``classes`` in its meta info, and a ``label`` and a unique ``key``
    in each sample's. It gets ``data_root``, unless its config names its own.
    Each sample needs a ``filename``, unless the data set has its own ``require_files``.
    """

    def __init__(self, config: Mapping[str, Any], data_root: str | None = None) -> None:
        defaults = {} if data_root is None else dict(data_root=str(data_root))
        dataset = DATASETS.build(config, default_args=defaults)
        if 'classes' not in dataset.metainfo:
            raise ValueError(f"{config['type']} names no classes. Use type='mmcil.VideoList'.")
        self._require_files = getattr(dataset, 'require_files', self._require_videos)
        self.name: str = dataset.ann_file
        self.pipeline = dataset.pipeline
        self.classes: list[str] = list(dataset.metainfo['classes'])
        self._infos: dict[str, list[dict[str, Any]]] = {name: [] for name in self.classes}
        # Sorted, so that a run does not depend on the order of the list's lines.
        infos = map(dataset.get_data_info, range(len(dataset)))
        for info in sorted(infos, key=lambda info: info['key']):
            self._infos[self.classes[info['label']]].append(info)

    def samples(
        self,
        classes: Sequence[str],
        first_label: int = 0,
        pipeline: Callable[[dict[str, Any]], dict[str, Any]] | None = None,
    ) -> list[Sample]:
        """The videos of ``classes``, which take the labels from ``first_label`` on."""
        return [
            Sample(info['key'], label, info, pipeline or self.pipeline)
            for label, name in enumerate(classes, start=first_label)
            for info in self._infos[name]
        ]

    def require_any(self, classes: Sequence[str]) -> None:
        """Stop unless all ``classes`` are known, and some have videos."""
        if unknown := [name for name in classes if name not in self._infos]:
            raise UserError(f'The data of {self.name} has no class {some(map(repr, unknown))}.')
        if not any(self._infos[name] for name in classes):
            raise UserError(f'{self.name} lists no video of {some(map(repr, classes))}.')

    def require_files(self, classes: Iterable[str]) -> None:
        """Stop if something that the samples of ``classes`` load is not on disk."""
        self._require_files([info for name in classes for info in self._infos[name]])

    def _require_videos(self, infos: Sequence[Mapping[str, Any]]) -> None:
        files = [info['filename'] for info in infos]
        if missing := [file for file in files if not os.path.isfile(file)]:
            raise UserError(
                f'{len(missing):,} video(s) of {self.name} are missing: {some(missing)}. '
                'Put them back, or remove their lines.'
            )
