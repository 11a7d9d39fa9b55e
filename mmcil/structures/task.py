from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Task:
    """One stage of a scenario. A class's label is its place in ``seen_classes``."""

    index: int
    new_classes: tuple[str, ...]
    old_classes: tuple[str, ...] = ()

    @property
    def seen_classes(self) -> tuple[str, ...]:
        return self.old_classes + self.new_classes

    @property
    def new_labels(self) -> range:
        return range(len(self.old_classes), len(self.seen_classes))


def chain_tasks(class_lists: Iterable[Sequence[str]]) -> list[Task]:
    """One task for each list of new classes."""
    tasks: list[Task] = []
    for index, classes in enumerate(class_lists):
        tasks.append(Task(index, tuple(classes), tasks[-1].seen_classes if tasks else ()))
    return tasks
