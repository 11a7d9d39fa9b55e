from collections.abc import Iterable, Sequence
from dataclasses import replace

from torch import Tensor

from mmcil.errors import UserError
from mmcil.memory.exemplars.shards import Record
from mmcil.memory.exemplars.writer import Made
from mmcil.structures import Part, Removal, Sample, TaskContext

Tensors = dict[str, Tensor]


class ExemplarTensors:
    """What other parts store with each exemplar, such as its logits. It lives in the checkpoint."""

    def __init__(self) -> None:
        self.parts: Sequence[Part] = ()
        self._by_video: dict[tuple[str, int, int], Tensors] = {}

    def of(self, record: Record) -> Tensors:
        return self._by_video.get(record.video, {})

    def attach(
        self, context: TaskContext, videos: Sequence[Sample], made: Sequence[Made]
    ) -> list[Made]:
        """``made``, with its tensors counted in each record. Only ``keep`` holds them."""
        found = self._gather(context, videos)
        size = sum(tensor[0].nbytes for tensor in found.values())
        return [
            one._replace(
                record=replace(one.record, tensor_bytes=size),
                tensors={name: tensor[row].clone() for name, tensor in found.items()},
            )
            for row, one in enumerate(made)
        ]

    def keep(self, records: Iterable[Record], new: Iterable[Made]) -> None:
        known = self._by_video | {one.record.video: dict(one.tensors) for one in new}
        self._by_video = {one.video: known[one.video] for one in records if one.video in known}

    def after(self, removal: Removal, record: Record) -> Tensors:
        tensors = self.of(record)
        for part in self.parts:
            tensors = part.tensors_after(removal, tensors)
        return tensors

    def restore(self, records: Sequence[Record], stored: Sequence[Tensors]) -> None:
        self._by_video = {one.video: own for one, own in zip(records, stored, strict=False)}

    def _gather(self, context: TaskContext, videos: Sequence[Sample]) -> Tensors:
        found: Tensors = {}
        for part in self.parts:
            for name, tensor in part.exemplar_tensors(context, videos).items():
                if name in found or tensor.shape[:1] != (len(videos),):
                    raise UserError(
                        f"{type(part).__name__}'s tensor {name!r} needs a name of its own, "
                        f'and a row for each of the {len(videos)} videos.'
                    )
                found[name] = tensor.detach().cpu()
        return found
