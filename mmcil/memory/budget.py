from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from mmcil.errors import UserError, require_count
from mmcil.memory.shards import Record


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

    def keep(self, records: Sequence[Record], classes: int) -> list[Record]:
        """Make room under ``total``. A class's exemplars are listed best first."""
        if self.total is None:
            return list(records)
        share, counts, kept = self.total // classes, Counter[int](), []
        for record in records:
            counts[record.label] += 1
            if counts[record.label] <= share:
                kept.append(record)
        return kept
