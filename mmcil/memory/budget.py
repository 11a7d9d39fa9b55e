from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from mmcil.errors import UserError, require_count
from mmcil.memory.shards import Record
from mmcil.structures import Sample


@dataclass(frozen=True)
class Budget:
    """How many exemplars a memory holds at most: of each class, in total, or both."""

    per_class: int | None
    total: int | None

    def __post_init__(self) -> None:
        if self.per_class is None and self.total is None:
            raise ValueError('it needs a budget: `per_class`, `total` or both.')
        for name, count in vars(self).items():
            if count is not None:
                require_count(name, count)

    def share(self, classes: int) -> int:
        """The exemplars that each of so many classes may have."""
        if self.total is not None and self.total < classes:
            raise UserError(
                f'`memory.total` is {self.total}, which leaves some of the {classes} classes '
                f'without an exemplar. Raise it to {classes} or more.'
            )
        return min(filter(None, [self.per_class, (self.total or 0) // classes]))

    def keep(self, records: Sequence[Record], classes: int, new: Sequence[Sample]) -> list[Record]:
        """Make room for ``new`` exemplars. A class's old ones are listed best first.

        A video that comes again is held once. Another of the same name takes nothing from it.
        """
        share = self.share(classes)
        again = {(sample.key, sample.label, sample.source_size()) for sample in new}
        counts, kept = Counter(sample.label for sample in new), []
        for record in records:
            video = (record.key, record.label, record.source_size)
            if video not in again and counts[record.label] < share:
                counts[record.label] += 1
                kept.append(record)
        return kept


def new_picks(share: int, held: int, videos_before: int, videos_now: int) -> int:
    """How many of a class's new videos to keep.

    They fill what is free of its share, or take their part of it among all its videos so far.
    """
    in_proportion = round(share * videos_now / (videos_before + videos_now))
    return min(max(share - held, in_proportion, 1), videos_now)
