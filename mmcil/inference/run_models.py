"""A run's recognizer or captioner under PyTorch, and many files spread over ranks and workers."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from os import PathLike
from typing import Any, TypeVar

import numpy as np
import torch
from mmengine.config import Config
from mmengine.dataset import Compose, pseudo_collate
from mmengine.dist import get_world_size
from mmengine.registry import DefaultScope
from mmengine.structures import BaseDataElement

from mmcil.config import override_stored, require_read
from mmcil.datasets.caption_list import middle_frame
from mmcil.datasets.lists import video_info
from mmcil.engine.loaders import Loaders
from mmcil.errors import UserError, config_key, some
from mmcil.extraction.streams import Stream
from mmcil.frozen.nonsense import tells_nonsense
from mmcil.inference.recognizer import Outputs, Recognizer
from mmcil.inference.timeline import Window
from mmcil.models.events import finder_of
from mmcil.models.features import encode, predict_from, predicts_from_features
from mmcil.run.locations import video_pipeline
from mmcil.run.run import Run
from mmcil.runtime.devices import Precision, choose_device
from mmcil.runtime.ranks import join_shares
from mmcil.runtime.watchdog import watched
from mmcil.structures import Batch, Sample
from mmcil.video.frames import Frames
from mmcil.video.transforms import require_pyav, with_reader


def load_run(
    path: str | PathLike[str],
    by: str,
    trust: bool,
    cfg_options: Mapping[str, Any] | None,
    device: str | None = None,
) -> 'RunRecognizer | RunCaptioner':
    place, run = choose_device(device), Run.open(path)
    if by == 'nme':
        run.require_finished()
    with run.encoders(), DefaultScope.overwrite_default_scope('mmaction'):
        cfg = run.scoring_config(trust)
        if run.is_captioner:
            if by != 'head':
                raise UserError(f'{run.path} captions videos, so it has no class means.')
            cfg.extractors = run.extractors(trust)
        require_read('predict', cfg, cfg_options)
        override_stored(cfg, cfg_options)
        require_pyav(cfg)
        if run.is_captioner:
            return RunCaptioner(run, cfg, place)
        return RunRecognizer(run, cfg, by, place)


class RunRecognizer(Recognizer):
    """Classifies as the run's test pipeline would.

    Attributes:
        model: The run's.
        steps: The configs of the pipeline's transforms.
    """

    def __init__(self, run: Run, cfg: Config, by: str, device: torch.device) -> None:
        self.run, self.cfg, self._by, self.files = run, cfg, by, [run.path]
        self.model = run.build_model(cfg, device=device)
        head = self.model.cls_head
        if by == 'nme' and not head.nme.is_fitted:
            raise UserError('This run has stored no class means. Predict by its head.')
        with config_key('test_dataloader'):
            self.steps = with_reader(video_pipeline(cfg.test_dataloader.dataset), 'pyav')
            self._pipeline = Compose(self.steps)
        self.classes = run.classes
        self.clip_seconds = run.checkpoint['metainfo']['clip_seconds']
        if by == 'head':
            self.has_stretches = run.checkpoint['metainfo']['has_stretches']
            self.finder = finder_of(self.model)
        sampler = next((one for one in self._pipeline.transforms if hasattr(one, 'clip_len')), None)
        length = getattr(sampler, 'clip_len', 1)
        self.clip_frames = length if length > 1 else getattr(sampler, 'num_clips', 1)
        self.is_calibrated = (
            by == 'head' and hasattr(head, 'calibration') and head.calibration.is_fitted
        )

    def prepare(self, video: Frames) -> dict[str, Any]:
        return _through(self._pipeline, video)

    @torch.no_grad()
    def answer(self, prepared: Sequence[Any]) -> list[Outputs]:
        # The data preprocessor would pad clips of several sizes to one.
        if len({one['inputs'].shape for one in prepared}) > 1:
            return [self.answer([one])[0] for one in prepared]
        model, batch = self.model, pseudo_collate(prepared)
        if not predicts_from_features(model):
            return list(map(self._outputs, model.test_step(batch)))
        inputs = model.data_preprocessor(batch, training=False)['inputs']
        return list(map(self._from_features, encode(model, inputs, test_mode=True)))

    def slide(self, windows: Iterable[Window]) -> Iterator[Outputs]:
        """A backbone that sees each frame alone encodes those that two windows share once."""
        is_plain = type(self.model).__name__ == 'Recognizer2D' and not self.model.with_neck
        is_plain = is_plain and predicts_from_features(self.model)
        can_share = is_plain and getattr(self.model.backbone, 'encodes_frames_alone', False)
        can_share = can_share and not any(step.get('follow_motion') for step in self.steps)
        known: dict[int, torch.Tensor] = {}
        for window in windows:
            prepared = self.prepare(window)
            # With several crops, a frame has several features.
            if can_share and len(prepared['inputs']) == len(window.taken):
                known = {number: one for number, one in known.items() if number in window.taken}
                yield self._answer_sharing(prepared, window.taken, known)
            else:
                yield self.answer([prepared])[0]

    @torch.no_grad()
    def _answer_sharing(
        self, prepared: Any, numbers: list[int], known: dict[int, torch.Tensor]
    ) -> Outputs:
        backbone = self.model.backbone
        batch = self.model.data_preprocessor(pseudo_collate([prepared]), training=False)
        if new := {number: row for row, number in enumerate(numbers) if number not in known}:
            features = backbone.encode_frames(batch['inputs'][0, list(new.values())])
            known.update(zip(new, features, strict=True))
        features = backbone.over_time(torch.stack([known[number] for number in numbers]))
        return self._from_features(features[None])

    def _from_features(self, views: torch.Tensor) -> Outputs:
        outputs = self._outputs(predict_from(self.model, views, label=0))
        frames, head = views.mean(dim=0), self.model.cls_head
        nonsense = head.nonsense_of(frames).item() if tells_nonsense(head) else None
        return outputs._replace(features=frames.cpu().numpy(), nonsense=nonsense)

    def _outputs(self, result: Any) -> Outputs:
        scores = (result.nme_score if self._by == 'nme' else result.pred_score).cpu().numpy()
        if not self.is_calibrated:
            return Outputs(scores)
        return Outputs(scores, result.confidences.cpu().numpy(), result.unknown.item())


class RunCaptioner:
    """Extracts a video's features as those of training were, and captions them."""

    def __init__(self, run: Run, cfg: Config, device: torch.device) -> None:
        self.cfg, self.files = cfg, [run.path]
        self._model = run.build_model(cfg, device=device)
        with config_key('test_dataloader'):
            dataset = cfg.test_dataloader.dataset
            self._pipeline = Compose(dataset.pipeline)
        if foreign := [name for name in dataset.features if not cfg.extractors.get(name)]:
            raise UserError(
                'The run was trained on features that `mmcil extract` did not make '
                f'({some(foreign)}), so it cannot make them of a new video. '
                'Put yours in a data root, and use `mmcil test`.'
            )
        self._streams = [
            Stream(name, cfg.extractors[name], Precision(device.type), device)
            for name in dataset.features
        ]

    def prepare(self, video: Frames) -> tuple[list[torch.Tensor], np.ndarray | None]:
        """Each stream's clips, and the frame that a writer would see."""
        # A window stays open when a pipeline closes it.
        whole = partial(Window, video, range(len(video)))
        clips = [_through(one.pipeline, whole({}))['inputs'] for one in self._streams]
        return clips, middle_frame(whole({})) if getattr(self._model, 'writer', None) else None

    @torch.no_grad()
    def answer(self, prepared: Sequence[Any]) -> list[dict[str, Any]]:
        """The fields of each one's ``Prediction``."""
        results = self._model.test_step(pseudo_collate([self._pack(*one) for one in prepared]))
        return [dict(caption=one.pred_caption, is_stored=one.get('is_stored')) for one in results]

    @torch.no_grad()
    def embed(self, prepared: Any) -> np.ndarray:
        return self._pack(*prepared)['inputs'].mean(dim=0).numpy()

    def _pack(self, clips: Sequence[torch.Tensor], frame: np.ndarray | None) -> dict[str, Any]:
        pairs = zip(self._streams, clips, strict=True)
        stores = [_HeldRows(stream.describe(own, 'the video')) for stream, own in pairs]
        video = None if frame is None else frame[None]
        return self._pipeline(dict(id='', stores=stores, captions=[], file=video))


@dataclass(frozen=True)
class _HeldRows:
    """One video's features, where a pipeline expects a store of them."""

    rows: np.ndarray

    def read(self, clip_id: str) -> np.ndarray:
        return self.rows


def _through(pipeline: Compose, video: Frames) -> dict[str, Any]:
    return pipeline({**video_info(''), 'filename': video, 'label': 0})


T = TypeVar('T')
# A loader is built for so many files at a time. Ranks exchange their answers after so many each.
_FILES_A_LOADER, _FILES_A_ROUND = 1024, 8


def map_files(
    load: Callable[[str], Any], answer: Callable[[Any], T], files: Sequence[str], loader: Any
) -> Iterator[T | UserError]:
    """One at a time, so that a result depends on no other video, and a bad one spoils no other."""

    def attempt(batch: Batch) -> T | UserError:
        loaded = batch['data_samples'][0].loaded
        try:
            return loaded if isinstance(loaded, UserError) else answer(loaded)
        except UserError as error:
            return error

    with config_key('test_dataloader'):
        loaders = Loaders(loader)
    ranks = get_world_size()
    each = _FILES_A_ROUND if ranks > 1 else 1
    for start in range(0, len(files), _FILES_A_LOADER):
        own = files[start : start + _FILES_A_LOADER]
        samples = [Sample(file, 0, dict(file=file), partial(_load, load)) for file in own]
        batches = iter(loaders.for_my_share(samples, batch_size=1))
        for _ in range(0, len(own), each * ranks):
            yield from join_shares(list(map(attempt, islice(batches, each))))


def _load(load: Callable[[str], Any], info: Mapping[str, Any]) -> dict[str, Any]:
    try:
        loaded = watched(info['file'], partial(load, info['file']))
        return dict(inputs=0, data_samples=BaseDataElement(loaded=loaded))
    except UserError as error:
        return dict(inputs=0, data_samples=BaseDataElement(loaded=error))
