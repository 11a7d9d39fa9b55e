"""From a task's chosen videos to the records of its shards."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

import torch
from mmengine.dist import barrier, get_rank

from mmcil.errors import UserError, require_count
from mmcil.memory.base import Condensed, Condenser, SourceClip
from mmcil.memory.clip_layout import to_clips
from mmcil.memory.fidelity import to_pixels
from mmcil.memory.frozen_recognizer import FrozenRecognizer
from mmcil.memory.previews import make_preview, remove_previews, write_preview
from mmcil.memory.shards import Record, ShardWriter, read_frames
from mmcil.memory.source_frames import WithSourceFrames
from mmcil.runtime.atomic import atomic_file
from mmcil.runtime.ranks import join_shares, my_share, on_main_rank
from mmcil.structures import Batch, Sample, TaskContext


@dataclass(frozen=True)
class Storing:
    """Each rank writes its share to a shard of its own. Only the records travel."""

    condenser: Condenser | None
    source_frames: int | None
    previews: int

    def __post_init__(self) -> None:
        require_count('previews', self.previews, minimum=0)
        if self.source_frames is not None:
            require_count('source_frames', self.source_frames)
        if self.condenser is None and (self.previews or self.source_frames):
            raise ValueError('`previews` and `source_frames` need a `condenser`.')

    def view(self, video: Sample) -> Sample:
        """``video``, with all that the condenser gets of it."""
        if self.source_frames is None:
            return video
        return replace(video, pipeline=WithSourceFrames(video.pipeline, self.source_frames))

    def store(
        self, context: TaskContext, videos: Sequence[Sample], moving: Sequence[Record]
    ) -> tuple[list[Record], list[Record]]:
        """The records of ``videos``, and the new ones of the older exemplars ``moving``."""
        on_main_rank(lambda: remove_previews(context.work_dir, context.task.index))
        folder = context.work_dir / 'memory'
        name = f'task_{context.task.index}_rank_{get_rank()}.bin'
        with atomic_file(folder / name) as file:
            writer = ShardWriter(file, name)
            moved = [
                writer.write(one.key, one.label, read_frames(folder, one), one.clip_length)
                for one in my_share(moving)
            ]
            new = self._write(context, list(map(self.view, videos)), writer)
        # No rank reads a shard before all have finished theirs.
        barrier()
        return (
            _with_source_sizes(new, [video.source_size() for video in videos]),
            _with_source_sizes(join_shares(moved), [one.source_size for one in moving]),
        )

    def _write(
        self, context: TaskContext, videos: Sequence[Sample], writer: ShardWriter
    ) -> list[Record]:
        model = FrozenRecognizer(context.model, context.precision)
        shown = _in_turn_by_class(videos)[: self.previews]

        def write(sources: Sequence[SourceClip]) -> list[Record]:
            records = []
            for source, result in zip(sources, self._condense(sources, model), strict=True):
                label, pixels = int(source.label), to_pixels(result.frames).movedim(1, -1).cpu()
                records.append(writer.write(source.key, label, pixels.numpy(), len(source.clip)))
                if source.key in shown:
                    task = context.task
                    preview = make_preview(source, result, task.seen_classes[label], model)
                    write_preview(context.work_dir, task.index, shown.index(source.key), preview)
            return records

        def write_batch(batch: Batch) -> list[Record]:
            return write(_sources(context, batch))

        if self.condenser is None:
            return context.map_batches(write_batch, videos, 'storing')
        if (size := self.condenser.clips_per_call) is not None:
            return context.map_batches(write_batch, videos, 'condensing', size)
        return join_shares(write(_whole_share(context, videos)))

    def _condense(self, sources: Sequence[SourceClip], model: FrozenRecognizer) -> list[Condensed]:
        if self.condenser is None:
            return [Condensed(source.clip) for source in sources]
        results = self.condenser.condense(sources, model)
        if not all(result.frames.isfinite().all() for result in results):
            raise UserError('Condensing diverged. Lower the rates of `memory.condenser`.')
        return results


def _sources(context: TaskContext, batch: Batch) -> list[SourceClip]:
    preprocessor = context.model.data_preprocessor
    clips = to_clips(torch.stack(batch['inputs']), preprocessor.format_shape)
    clips = clips.to(preprocessor.device).float()
    return [
        SourceClip(
            key=sample.key,
            label=sample.gt_label[0].to(clip.device),
            clip=clip,
            frames=sample.get('source_frames', clip).to(clip),
        )
        for sample, clip in zip(batch['data_samples'], clips, strict=True)
    ]


def _with_source_sizes(records: Sequence[Record], sizes: Sequence[int]) -> list[Record]:
    return [replace(one, source_size=size) for one, size in zip(records, sizes, strict=True)]


def _whole_share(context: TaskContext, videos: Sequence[Sample]) -> list[SourceClip]:
    share: list[SourceClip] = []

    def keep(batch: Batch) -> list[None]:
        share.extend(_sources(context, batch))
        return [None] * len(batch['data_samples'])

    context.map_batches(keep, videos, 'loading')
    return share


def _in_turn_by_class(videos: Sequence[Sample]) -> list[str]:
    """The keys of each class's best video, then of each one's second, and so on."""
    by_label: dict[int, list[str]] = {}
    for video in videos:
        by_label.setdefault(video.label, []).append(video.key)
    return [key for turn in zip_longest(*by_label.values()) for key in turn if key is not None]
