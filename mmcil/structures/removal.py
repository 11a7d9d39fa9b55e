from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Removal:
    """What ``mmcil forget`` takes out of a run.

    Attributes:
        classes: The run's classes so far, in the order of their labels.
        kept_labels: The labels that stay. A class's new label is its place in this list.
        names_video: Whether the user has named a video, given its key and its ``source_size``.
        taken: The keys for which ``takes`` has said yes.
    """

    classes: tuple[str, ...]
    kept_labels: list[int]
    names_video: Callable[[str, int], bool]
    taken: set[str] = field(default_factory=set)

    def takes(self, key: str, label: int, source_size: int = 0) -> bool:
        """Whether a video goes, with its class or by its own name."""
        if goes := self.names_video(key, source_size) or label not in self.kept_labels:
            self.taken.add(key)
        return goes
