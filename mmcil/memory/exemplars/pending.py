"""The finished exemplars of an unfinished task, so that a resumed run need not make them again."""

import json
import shutil
import zipfile
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from mmcil.memory.exemplars.shards import Record
from mmcil.runtime.atomic import atomic_file
from mmcil.runtime.ranks import on_main_rank

_FOLDER = 'pending'


@dataclass(frozen=True)
class Pending:
    """A folder named by all that shapes a task's exemplars, with files named by their clips.

    So other weights, settings or pixels find nothing, and never something stale.
    """

    folder: Path

    @classmethod
    def of(cls, work_dir: Path, task: int, circumstances: str) -> 'Pending':
        return cls(work_dir / _FOLDER / f'task_{task}_{circumstances}')

    def remove_other_attempts(self) -> None:
        if not self.folder.exists():
            shutil.rmtree(self.folder.parent, ignore_errors=True)

    def write(self, name: str, record: Record, payload: bytes) -> None:
        with (
            atomic_file(self.folder / f'{name}.zip') as file,
            zipfile.ZipFile(file, 'w') as archive,
        ):
            archive.writestr('record.json', json.dumps(asdict(record)))
            archive.writestr('payload', payload)

    def read(self, name: str) -> tuple[Record, bytes] | None:
        """None if it is not there, or not whole."""
        try:
            with zipfile.ZipFile(self.folder / f'{name}.zip') as archive:
                about = json.loads(archive.read('record.json'))
                return Record(**about | dict(shape=tuple(about['shape']))), archive.read('payload')
        except Exception:  # Damage surfaces as almost any type of error.
            return None


def remove_finished(work_dir: Path, records: Iterable[Record]) -> None:
    """Remove what is pending, if its task is among those that ``records`` were written in."""
    finished = {record.shard.partition('_rank_')[0] for record in records}

    def remove() -> None:
        folders = (work_dir / _FOLDER).glob('task_*')
        if all(folder.name.rpartition('_')[0] in finished for folder in folders):
            shutil.rmtree(work_dir / _FOLDER, ignore_errors=True)

    on_main_rank(remove)
