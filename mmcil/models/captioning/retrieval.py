"""A captioner that answers with the stored caption on which the nearest videos agree."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from mmengine.model import BaseModel
from mmengine.structures import BaseDataElement
from scipy.sparse import csr_matrix
from torch import Tensor
from torch.nn.functional import normalize

from mmcil.datasets.captions import split_words
from mmcil.errors import UserError, config_key, require_count, require_positive, require_share
from mmcil.models.captioning.encoder import FeaturePreprocessor, Whitening
from mmcil.models.captioning.writer import CaptionWriter
from mmcil.models.growing import StoredSizes
from mmcil.registry import MODELS
from mmcil.runtime.console import warn
from mmcil.runtime.tensors import bytes_of, tensor_of
from mmcil.structures import Batch, Removal, TaskAware, TaskContext

# CIDEr's: the longest n-gram, and the deviation of its penalty on a difference in length.
_ORDERS = 4
_LENGTH_DEVIATION = 6.0
# Chosen for X-CLIP, on MSR-VTT's validation clips.
_ALIKE = 0.6


class Consensus:
    """Measures agreement as CIDEr does (Vedantam et al., CVPR 2015), by rare shared n-grams.

    Args:
        captions: Those of each video.
    """

    def __init__(self, captions: Sequence[Sequence[str]]) -> None:
        self._captions = captions
        self._words = [list(map(split_words, own)) for own in captions]
        self._videos_with = Counter(
            gram for own in self._words for gram in {one for words in own for one in _grams(words)}
        )

    def best(self, videos: Sequence[int], weights: Sequence[float]) -> str:
        """The caption of these videos that their other captions, so weighted, would score best."""
        texts = [text for video in videos for text in self._captions[video]]
        words = [one for video in videos for one in self._words[video]]
        sizes = np.array([len(self._words[video]) for video in videos])
        vectors, lengths = self._vectors(words), np.array(list(map(len, words)))
        agreement = (vectors @ vectors.T).toarray()
        agreement *= np.exp(-((lengths[:, None] - lengths) ** 2) / (2 * _LENGTH_DEVIATION**2))
        shares = np.repeat(np.array(weights) / sizes, sizes)
        # Where a video has many captions, a vote for oneself favours the odd one. Where it has
        # one, the nearest video would lose without that vote.
        np.fill_diagonal(agreement, agreement.diagonal() / sizes.repeat(sizes))
        return texts[int(np.argmax(agreement @ shares))]

    def _vectors(self, captions: Sequence[list[str]]) -> csr_matrix:
        """A row for each caption, in which each order of n-gram has the length 1."""
        columns: dict[tuple[str, ...], int] = {}
        cells = [
            (row, columns.setdefault(gram, len(columns)), len(gram), count, self._videos_with[gram])
            for row, words in enumerate(captions)
            for gram, count in Counter(_grams(words)).items()
        ]
        rows, places, orders, counts, videos = np.array(cells, dtype=int).reshape(-1, 5).T
        values = counts * np.log((len(self._words) + 1) / videos)
        groups = rows * _ORDERS + orders - 1
        values /= np.sqrt(np.bincount(groups, values**2))[groups]
        return csr_matrix((values, (rows, places)), shape=(len(captions), len(columns)))


def _grams(words: Sequence[str]) -> list[tuple[str, ...]]:
    return [
        tuple(words[start : start + order])
        for order in range(1, _ORDERS + 1)
        for start in range(len(words) - order + 1)
    ]


class _Video(NamedTuple):
    video: str
    label: int
    captions: list[str]


@MODELS.register_module()
class RetrievalCaptioner(BaseModel, StoredSizes, TaskAware):
    """Answers with the caption on which a video's nearest training videos agree best.

    This is the consensus of Devlin et al. (2015). It has no weights to train, and so forgets
    nothing. It keeps every training caption. Without a ``writer`` it can say nothing else.

    Args:
        feature_dims: The width of each stream of features.
        neighbours: The videos whose captions are considered.
        temperature: Of the softmax that weighs them by their cosine.
        whitening: The shrinkage of a ``Whitening`` by all stored videos. 1 only centres them.
        writer: Describes a video that is unlike all stored ones, guided by its neighbours'
            captions. It takes the ``source`` and ``revision`` of a SmolVLM2, ``beams`` and
            ``guidance``, and ``alike``: the cosine of two raw features from which a stored
            caption is preferred.
    """

    keeps_features = True
    features: Tensor
    _has_warned = False

    def __init__(
        self,
        feature_dims: Sequence[int],
        neighbours: int = 40,
        temperature: float = 0.15,
        whitening: float = 0.9,
        writer: Mapping[str, Any] | None = None,
    ) -> None:
        require_count('neighbours', neighbours)
        require_positive('temperature', temperature)
        super().__init__(FeaturePreprocessor())
        self.neighbours, self.temperature = neighbours, temperature
        self.whitening = Whitening(feature_dims, whitening)
        # It is fitted here, to all videos so far, and not by itself to the base task's.
        self.whitening.is_fitted.fill_(True)
        self.register_buffer('features', torch.empty(0, sum(feature_dims), dtype=torch.float16))
        self._videos: list[_Video] = []
        self._index: tuple[Tensor | None, Tensor, Consensus] | None = None
        self.writer: CaptionWriter | None = None
        if writer is not None:
            with config_key('model.writer'):
                settings = dict(writer)
                self._alike = settings.pop('alike', _ALIKE)
                require_share('alike', self._alike)
                self.writer = CaptionWriter(**settings)

    def forward(
        self, inputs: Tensor, data_samples: Sequence[BaseDataElement] = (), mode: str = 'tensor'
    ) -> Any:
        """Take ``[N, F, D]`` features to captions, or to the unit vectors that are compared."""
        if inputs.shape[2] != self.features.shape[1]:
            raise ValueError(
                f'the features are {inputs.shape[2]} wide, '
                f'and `feature_dims` adds up to {self.features.shape[1]}'
            )
        queries = normalize(self.whitening(inputs.mean(dim=1)))
        if mode != 'predict':
            return queries
        if self._index is None:
            raw, captions = self.features.float(), [captions for *_, captions in self._videos]
            units = normalize(raw) if self.writer else None
            self._index = units, normalize(self.whitening(raw)), Consensus(captions)
        units, whitened, consensus = self._index
        nearest = (queries @ whitened.T).topk(min(self.neighbours, len(whitened)))
        weights = (nearest.values / self.temperature).softmax(dim=1).tolist()
        is_unlike = [False] * len(inputs)
        if units is not None:
            # Not whitened: among a few stored videos, that makes any one of them look near.
            likenesses = (normalize(inputs.mean(dim=1)) @ units.T).amax(dim=1)
            is_unlike = (likenesses < self._alike).tolist()
        for data_sample, needs_writer, *found in zip(
            data_samples, is_unlike, nearest.indices.tolist(), weights, strict=True
        ):
            written = self._write(data_sample, *found) if needs_writer else None
            data_sample.pred_caption = written or consensus.best(*found)
            data_sample.is_stored = not written
        return data_samples

    def _write(
        self, sample: BaseDataElement, videos: list[int], weights: list[float]
    ) -> str | None:
        assert self.writer is not None
        if (frame := sample.middle_frame()) is None:
            if not self._has_warned:
                warn(f'videos that are gone, such as {sample.id}, get a stored caption.')
            self._has_warned = True
            return None
        captions = (self._videos[video].captions for video in videos)
        guides = [
            (caption, weight / len(own))
            for own, weight in zip(captions, weights, strict=True)
            for caption in own
        ]
        return self.writer(frame, guides, self.features.device)

    def begin_task(self, context: TaskContext) -> None:
        if context.epochs:
            raise UserError('RetrievalCaptioner has nothing to train. Set the epochs to 0.')
        if len({(one.info.get('id'), one.label) for one in context.plain_samples}) < len(
            context.plain_samples
        ):
            raise UserError(
                'RetrievalCaptioner takes one sample a video. Give `train_dataloader.dataset` '
                "type='mmcil.CaptionList' and per_caption=False."
            )

    def end_task(self, context: TaskContext) -> None:
        # Joint training brings the old classes' videos again, and a base model its own.
        labels = set(map(context.task.seen_classes.index, context.task.own_classes))
        known = len(self._videos) if context.task.index else 0
        if new := [sample for sample in context.plain_samples if sample.label in labels]:
            features = torch.from_numpy(np.stack(context.map_batches(_means, new, 'storing')))
            videos = [_Video(sample.video, sample.label, sample.info['captions']) for sample in new]
            self._store(
                self._videos[:known] + videos,
                torch.cat([self.features[:known], features.to(self.features)]),
            )

    def forget(self, removal: Removal) -> None:
        left = {
            row: stored._replace(label=removal.kept_labels.index(stored.label))
            for row, stored in enumerate(self._videos)
            if not removal.takes(stored.video, label=stored.label)
        }
        if not left and not removal.is_correction:
            raise UserError('That would leave the captioner without a video.')
        self._store(list(left.values()), self.features[list(left)])

    def join(self, other: Any, labels: Sequence[int]) -> None:
        theirs = [stored._replace(label=labels[stored.label]) for stored in other._videos]
        self._store(self._videos + theirs, torch.cat([self.features, other.features]))

    def stored_bytes(self) -> int:
        texts = (text for *_, captions in self._videos for text in captions)
        return self.features.nbytes + sum(len(text.encode()) for text in texts)

    def statistics(self) -> dict[str, float]:
        return dict(
            videos=len(self._videos), captions=sum(len(one.captions) for one in self._videos)
        )

    def get_extra_state(self) -> Tensor:
        """The videos as JSON, in a tensor: whatever carries weights then carries them."""
        return tensor_of(json.dumps(self._videos).encode())

    def set_extra_state(self, state: Tensor) -> None:
        videos = json.loads(bytes_of(state))
        self._videos, self._index = list(map(_Video._make, videos)), None

    def _store(self, videos: list[_Video], features: Tensor) -> None:
        """Each once and by identity, so that nothing depends on how the videos came."""
        rows = {(stored.video, *stored.captions): row for row, stored in enumerate(videos)}
        order = [row for _, row in sorted(rows.items())]
        self._videos, self.features = [videos[row] for row in order], features[order]
        if order:
            self.whitening.fit(self.features.float())
        self._index = None


def _means(batch: Batch) -> list[np.ndarray]:
    return [one.mean(dim=0).cpu().numpy() for one in batch['inputs']]
