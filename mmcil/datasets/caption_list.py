"""A data root's captioned videos as a data set, and the pipeline that loads their features."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import cache, partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmcv.transforms import BaseTransform
from mmengine.dataset import BaseDataset
from mmengine.structures import BaseDataElement

from mmcil.datasets.captions import CAPTIONS_FILE, read_captions
from mmcil.datasets.features import FeatureStore
from mmcil.datasets.root import is_official, read_classes, read_videos, video_folder
from mmcil.errors import UserError, require_count, require_names, some
from mmcil.registry import DATASETS, TRANSFORMS
from mmcil.video.frames import open_frames
from mmcil.video.identity import VideoId, split_key


@DATASETS.register_module()
class CaptionList(BaseDataset):
    """One split of a data root for captioning. It reads features, so the videos may be gone.

    Args:
        data_root: The root. The runner fills in the config's top-level ``data_root``.
        ann_file: The split's list, below the root.
        features: The names of the streams, below ``features/``.
        pipeline: ``LoadFeatures`` and ``PackCaptionInputs``.
        per_caption: Make a sample of each caption, for training, and not of each video.
        domains: Data roots below ``data_root``. Each then counts as one class, of its name.
        aliases: Pairs of a category's name in the root, and the name that the run knows it by.
    """

    def __init__(
        self,
        data_root: str,
        ann_file: str,
        features: Sequence[str],
        pipeline: Sequence[Any],
        per_caption: bool = False,
        domains: Sequence[str] | None = None,
        aliases: Sequence[tuple[str, str]] = (),
    ) -> None:
        require_names('features', features)
        if domains is not None:
            require_names('domains', domains)
        self._list_name = ann_file
        self._features = features
        self._per_caption = per_caption
        self._domains = domains
        classes = read_classes(Path(data_root)) if domains is None else list(domains)
        roots = [Path(data_root, domain) for domain in domains or ['']]
        classes = [dict(aliases).get(name, name) for name in classes]
        self.is_official = all(map(is_official, roots))
        self._recorded_videos, self._stored_ids = (
            cache(FeatureStore.videos),
            cache(FeatureStore.ids),
        )
        # A checkpoint keeps these, so that new videos get the features that training had.
        extractors = {name: _common_extractor(roots, name) for name in features}
        super().__init__(
            ann_file=ann_file,
            metainfo=dict(classes=classes, extractors=extractors),
            data_root=data_root,
            pipeline=pipeline,
            serialize_data=False,
        )

    def load_data_list(self) -> list[dict[str, Any]]:
        root = Path(self.data_root)
        if self._domains is None:
            return self._read(root)
        return [
            dict(
                info, label=label, **{key: f'{domain}/{info[key]}' for key in ('key', 'video_key')}
            )
            for label, domain in enumerate(self._domains)
            for info in self._read(root / domain)
        ]

    def get_data_info(self, idx: int) -> dict[str, Any]:
        # MMEngine's deep copy takes seconds over 200,000 captions.
        return dict(self.data_list[idx])

    def recorded_video(self, info: Mapping[str, Any]) -> VideoId | None:
        """The video of which ``mmcil extract`` made the features, whether or not it is there."""
        records = (self._recorded_videos(store).get(info['id']) for store in info['stores'])
        return next((record.video for record in records if record), None)

    def with_features(self, info: Mapping[str, Any], video: VideoId | None) -> VideoId | None:
        """None unless it has features. Where there is no ``video``, it is known by them."""
        if not all(info['id'] in self._stored_ids(store) for store in info['stores']):
            return None
        features = (store.read(info['id']).tobytes() for store in info['stores'])
        return video or sha256(b''.join(features)).hexdigest()[:32]

    def require_files(self, infos: Sequence[Mapping[str, Any]]) -> None:
        """Stop unless every stream has features for all ``infos``, and of one width."""
        ids: dict[tuple[int, FeatureStore], dict[str, Mapping[str, Any]]] = defaultdict(dict)
        for info in infos:
            for stream in enumerate(info['stores']):
                ids[stream][info['id']] = info
        widths: dict[int, dict[int, str]] = defaultdict(dict)
        for (place, store), wanted in ids.items():
            stored = self._stored_ids(store)
            if missing := [name for name in wanted if name not in stored]:
                raise UserError(
                    f'{len(missing):,} of {len(wanted):,} videos have no features in {store.path}: '
                    f'{some(missing)}. Run `mmcil extract ROOT --config CONFIG`, or put your own '
                    'there, as a folder of ID.npy or as an .hdf5 file of that name.'
                )
            records = self._recorded_videos(store)
            if stale := [
                name
                for name, info in wanted.items()
                if name in records and records[name].differs_from(info['file'], info.get('stretch'))
            ]:
                raise UserError(
                    f'The videos of {some(stale)} have changed since their features in '
                    f'{store.path} were made. Run `mmcil extract ROOT --config CONFIG` again.'
                )
            for name in wanted:
                widths[place].setdefault(store.width(name), f'{name} in {store.path}')
            if len(widths[place]) > 1:
                examples = (f'{width} for {where}' for width, where in widths[place].items())
                raise UserError(f'One stream has features of several widths: {some(examples)}.')

    def _read(self, root: Path) -> list[dict[str, Any]]:
        videos = read_videos(root / self._list_name, len(read_classes(root)))
        clips = read_captions(root)
        if missing := [key for key, _ in videos if key not in clips]:
            raise UserError(f'{root / CAPTIONS_FILE} has no entry for {some(missing)}.')
        stores = tuple(FeatureStore.find(root, name) for name in self._features)
        infos, folder = [], video_folder(root)
        for key, label in videos:
            (path, stretch), captions = split_key(key), clips[key].captions
            shared = dict(id=clips[key].id, video_key=key, label=label, stores=stores)
            shared['file'] = os.path.join(folder, path)
            if stretch:
                shared['stretch'] = stretch
            if self._per_caption:
                infos += [
                    dict(shared, key=f'{key}#{number}', captions=[caption])
                    for number, caption in enumerate(captions)
                ]
            else:
                infos.append(dict(shared, key=key, captions=captions))
        return infos


def _common_extractor(roots: Sequence[Path], stream: str) -> dict[str, Any] | None:
    first, *others = (FeatureStore.find(root, stream).extractor() for root in roots)
    return first if all(other == first for other in others) else None


@TRANSFORMS.register_module()
class LoadFeatures(BaseTransform):
    """Samples each stream evenly to ``rows`` rows, and sets them side by side as ``features``.

    Args:
        rows: How many the model takes of each video.
    """

    def __init__(self, rows: int = 20) -> None:
        require_count('rows', rows)
        self.rows = rows

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        streams = [store.read(results['id']) for store in results['stores']]
        # The middle of each of `rows` equal parts.
        middles = 2 * np.arange(self.rows) + 1
        sampled = [stream[middles * len(stream) // (2 * self.rows)] for stream in streams]
        return dict(results, features=np.concatenate(sampled, axis=1))


@TRANSFORMS.register_module()
class PackCaptionInputs(BaseTransform):
    """Gives ``[rows, D]`` inputs, and a data sample with the clip's ``id`` and ``captions``.

    The sample's ``middle_frame()`` decodes that frame, or gives None if the video is gone.
    """

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        data_sample = BaseDataElement(
            id=results['id'],
            captions=results['captions'],
            middle_frame=partial(middle_frame, results.get('file'), results.get('stretch')),
        )
        return dict(inputs=torch.from_numpy(results['features']), data_samples=data_sample)


def middle_frame(video: Any, stretch: tuple[float, float] | None = None) -> np.ndarray | None:
    if video is None or (isinstance(video, str) and not os.path.exists(video)):
        return None
    with closing(open_frames(video, stretch)) as frames:
        return frames.frames([len(frames) // 2])[0]
