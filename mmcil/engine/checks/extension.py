"""Mistakes in extending a run, which are named before anything is written."""

from collections.abc import Sequence
from pathlib import Path

from mmcil.engine.checkpoints.format import Checkpoint, load_checkpoint
from mmcil.engine.checkpoints.trained_model import Trained
from mmcil.errors import UserError, some
from mmcil.runtime.console import warn
from mmcil.runtime.run_folder import RunFolder


def require_own_folder(earlier: Trained, work_dir: Path, resume: bool) -> None:
    """Only an extension of ``earlier`` may be resumed."""
    if work_dir.resolve() == earlier.path.parent.resolve():
        raise UserError('The earlier run is left as it is. Choose another folder as --work-dir.')
    folder = RunFolder(work_dir)
    latest = folder.last_task_checkpoint() or folder.epoch_checkpoint
    if resume and latest.exists() and not _extends(load_checkpoint(latest), earlier.checkpoint):
        raise UserError(
            f'{work_dir} holds a run that does not extend {earlier.path}. Choose a new --work-dir.'
        )


def _extends(run: Checkpoint, earlier: Checkpoint) -> bool:
    """Equal steps alone prove nothing: a run that repeats another may match it, times and all."""
    steps = earlier['steps']
    # As text, because a score may be NaN.
    has_its_steps = str(run['steps'][: len(steps)]) == str(steps)
    return has_its_steps and run['config']['scenario'].get('earlier') == earlier['tasks']


def require_memory(earlier: Trained) -> None:
    folder = earlier.path.parent
    RunFolder(folder).require_no_link_out()
    records = earlier.checkpoint['parts'].get('memory', {}).get('records', [])
    # Only ExemplarBuffer's are known. Another memory checks its own files when it begins.
    names = {one['shard'] for one in records if isinstance(one, dict) and 'shard' in one}
    shards = [folder / 'memory' / name for name in sorted(names)]
    if missing := [shard for shard in shards if not shard.exists()]:
        advice = 'A run needs its whole memory folder.'
        if RunFolder(folder).task_checkpoint(len(earlier.tasks)).exists():
            advice = 'A later task that thins the memory replaces its files. Extend the last task.'
        raise UserError(f'{earlier.path} needs {some(missing)}. {advice}')


def warn_of_second_outputs(known: Sequence[str], given: Sequence[str]) -> None:
    """A class is known by its exact name, so a slip of spelling would split it in two."""
    new = [name for name in given if name not in known]
    by_letters = {_letters(name): name for name in known}
    for name in new:
        if like := by_letters.get(_letters(name)):
            warn(f'{name!r} becomes a new class beside {like!r}. If they are one, rename it so.')
    if new and all(map(str.isdecimal, known)) and not all(map(str.isdecimal, new)):
        warn(
            f'the run knows its classes by number, so {some(new)} become new classes. '
            'To add videos to a known class, name their folder by its number.'
        )


def _letters(name: str) -> str:
    return ''.join(filter(str.isalnum, name.casefold())) or name
