from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Removal:
    """What ``mmcil forget`` takes out of a run.

    Attributes:
        classes: The run's classes so far, in the order of their labels.
        kept_labels: The labels that stay. A class's new label is its place in this list.
        names_video: Whether the user has named a video, given its key and its ``source_size``.
    """

    classes: tuple[str, ...]
    kept_labels: list[int]
    names_video: Callable[[str, int], bool]

    def takes(self, key: str, label: int, source_size: int = 0) -> bool:
        """Whether a video goes, with its class or by its own name."""
        return self.names_video(key, source_size) or label not in self.kept_labels
