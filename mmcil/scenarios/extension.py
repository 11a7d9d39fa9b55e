from collections.abc import Sequence

from mmcil.registry import SCENARIOS
from mmcil.scenarios.base import Scenario


@SCENARIOS.register_module()
class Extension(Scenario):
    """An earlier run's tasks, then all of the data as one more. ``mmcil extend`` writes it.

    Args:
        earlier: The class names of each earlier task.
    """

    def __init__(self, earlier: Sequence[Sequence[str]]) -> None:
        self.earlier = [list(task) for task in earlier]

    def resolve(self, classes: Sequence[str], base: Sequence[str] | None = None) -> list[list[str]]:
        return [*self.earlier, list(classes)]
