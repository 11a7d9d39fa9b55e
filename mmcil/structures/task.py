from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Task:
    """One stage of a scenario. A class's label is its place in ``seen_classes``.

    Attributes:
        index: Counts from 0, the base task.
        new_classes: Those that it brings. A task that only adds videos has none.
        old_classes: Those of all earlier tasks.
        returning_classes: The old classes of which it brings more videos.
    """

    index: int
    new_classes: tuple[str, ...]
    old_classes: tuple[str, ...] = ()
    returning_classes: tuple[str, ...] = ()

    @property
    def seen_classes(self) -> tuple[str, ...]:
        return self.old_classes + self.new_classes

    @property
    def own_classes(self) -> tuple[str, ...]:
        """Those of which it has videos. There is always one."""
        return self.returning_classes + self.new_classes

    @property
    def new_labels(self) -> range:
        return range(len(self.old_classes), len(self.seen_classes))


def chain_tasks(class_lists: Iterable[Sequence[str]]) -> list[Task]:
    """One task for each list of classes. A class is new in the first list that names it."""
    tasks: list[Task] = []
    for index, classes in enumerate(class_lists):
        old = tasks[-1].seen_classes if tasks else ()
        known = set(old)
        new = tuple(name for name in classes if name not in known)
        tasks.append(Task(index, new, old, tuple(name for name in classes if name in known)))
    return tasks
