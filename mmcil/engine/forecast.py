"""How long the rest of a run will take, from its speed so far."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from statistics import median
from time import perf_counter

from tqdm import tqdm

from mmcil.runtime.console import announce
from mmcil.structures import Sample

# By phase, in forward passes of one clip.
Work = Mapping[str, float]

_PHASES = dict(
    train='training',
    consolidate='consolidating',
    remember='filling the memory',
    balance='balancing',
    evaluate='scoring',
)
_CROPS = dict(ThreeCrop=3, FiveCrop=5, TenCrop=10)
_TIMED_STEPS = 10
_WORTH_SAYING = 60  # Seconds.


class Forecast:
    """At first, a pass takes as long in every phase as in training. Then each is timed itself.

    Args:
        plan: Gives the work of each task that is still to come, by its index. It is asked once
            a task has begun, when a memory knows how large an exemplar is.
    """

    def __init__(self, plan: Callable[[], Mapping[int, Work]]) -> None:
        self._plan = plan
        self._rates: dict[str, float] = {}
        self._step_ends: list[float] = []

    @cached_property
    def _work(self) -> dict[int, Work]:
        return dict(self._plan())

    def end_step(self, passes: float) -> None:
        """After a training step that made so many passes, on all ranks together."""
        if len(self._step_ends) > _TIMED_STEPS:
            return
        self._step_ends.append(perf_counter())
        if len(self._step_ends) > _TIMED_STEPS:
            rate = median(end - start for start, end in pairwise(self._step_ends)) / passes
            self._rates = dict.fromkeys(('train', 'remember', 'evaluate'), rate) | self._rates
            self._say()

    def end_task(self, index: int, seconds: Mapping[str, float]) -> None:
        work = self._work.pop(index)
        self._rates |= {phase: seconds.get(phase, 0) / work[phase] for phase in work if work[phase]}
        self._say()

    def _say(self) -> None:
        needed = {phase: sum(work[phase] for work in self._work.values()) for phase in _PHASES}
        if needed['train'] and 'train' not in self._rates:
            return
        seconds = {_PHASES[phase]: needed[phase] * self._rates.get(phase, 0) for phase in needed}
        if (total := sum(seconds.values())) < _WORTH_SAYING:
            return
        first, last = min(self._work), max(self._work)
        tasks = f'Tasks {first} to {last}' if first < last else f'Task {last}'
        parts = (f'{name} {tqdm.format_interval(one)}' for name, one in seconds.items() if one >= 1)
        announce(f'{tasks} should take about {tqdm.format_interval(total)} ({", ".join(parts)}).')


def views_of(samples: Sequence[Sample]) -> int:
    """The clips that a test pipeline makes of these videos."""
    steps = getattr(samples[0].pipeline, 'transforms', ()) if samples else ()
    return len(samples) * max((_CROPS.get(type(step).__name__, 1) for step in steps), default=1)
