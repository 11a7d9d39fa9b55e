from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.dataset import BaseDataset

from mmcil.datasets.data_root import read_classes, read_videos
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
    """

    def __init__(self, data_root: str, ann_file: str, pipeline: Sequence[Any]) -> None:
        super().__init__(
            ann_file=ann_file,
            metainfo=dict(classes=read_classes(Path(data_root))),
            data_root=data_root,
            data_prefix=dict(video='videos'),
            pipeline=pipeline,
        )

    def load_data_list(self) -> list[dict[str, Any]]:
        videos = read_videos(Path(self.ann_file), len(self.metainfo['classes']))
        folder = Path(self.data_prefix['video'])
        return [dict(video_info(folder / path), key=path, label=label) for path, label in videos]


def video_info(path: str | Path) -> dict[str, Any]:
    """What MMAction2's transforms need to load a video file."""
    return dict(filename=str(path), modality='RGB', start_index=0)
