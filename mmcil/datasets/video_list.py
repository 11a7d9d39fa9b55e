from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.dataset import BaseDataset

from mmcil.datasets.formats.data_root import read_classes, read_videos, video_folder
from mmcil.errors import require_names
from mmcil.registry import DATASETS


@DATASETS.register_module()
class VideoList(BaseDataset):
    """One split of a data root.

    MMAction2's ``VideoDataset`` reads the same lines, but turns a tab or a blank line
    into label -1 without a word, and fails on a space in a path.

    Args:
        data_root: The root. The runner fills in the config's top-level ``data_root``.
        ann_file: The split's list, below the root.
        pipeline: MMAction2 transforms.
        aliases: Pairs of a class's name in the root, and the name that the run knows it by.
        names: Classes that may have no video, and are then learned from their names. With these,
            there need be no ``data_root``.
    """

    def __init__(
        self,
        data_root: str | None = None,
        ann_file: str = 'train.txt',
        pipeline: Sequence[Any] = (),
        aliases: Sequence[tuple[str, str]] = (),
        names: Sequence[str] | None = None,
    ) -> None:
        if data_root is None and names is None:
            raise TypeError('it needs a `data_root`.')
        require_names('names', names or (), minimum=0)
        self.names = list(names or ())
        known_as, listed = dict(aliases), read_classes(Path(data_root)) if data_root else []
        classes = [known_as.get(name, name) for name in listed]
        super().__init__(
            ann_file=ann_file,
            metainfo=dict(classes=classes + [one for one in self.names if one not in classes]),
            data_root=data_root or '',
            pipeline=pipeline,
            # MMEngine cannot serialize an empty list.
            serialize_data=False,
        )

    def load_data_list(self) -> list[dict[str, Any]]:
        if not self.data_root:
            return []
        classes = read_classes(Path(self.data_root))
        videos = read_videos(Path(self.ann_file), len(classes))
        folder = video_folder(Path(self.data_root))
        return [dict(video_info(folder / path), key=path, label=label) for path, label in videos]


def video_info(path: str | Path) -> dict[str, Any]:
    """What MMAction2's transforms need to load a video file."""
    return dict(filename=str(path), modality='RGB', start_index=0)
