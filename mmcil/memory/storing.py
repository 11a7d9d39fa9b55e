"""Writes a task's shards, one for each rank."""

from collections.abc import Sequence

from mmengine.dist import get_rank

from mmcil.errors import UserError
from mmcil.memory.making import Made
from mmcil.memory.pending import Pending
from mmcil.memory.shards import Record, ShardWriter, read_payload
from mmcil.runtime.atomic import atomic_file
from mmcil.runtime.ranks import join_shares, my_share
from mmcil.structures import TaskContext


def store(
    context: TaskContext,
    held: Sequence[Record],
    kept: Sequence[Record],
    new: Sequence[Made],
    pending: Pending,
) -> list[Record]:
    """The records of ``kept`` and ``new``, once all are in shards.

    A shard never changes, so the rest of one that loses exemplars is copied to the new one.
    """
    thinned = {record.shard for record in set(held) - set(kept)}
    moving = [record for record in kept if record.shard in thinned]
    folder, name = context.work_dir / 'memory', f'task_{context.task.index}_rank_{get_rank()}.bin'
    with atomic_file(folder / name) as file:
        writer = ShardWriter(file, name)
        moved = [writer.write(one, read_payload(folder, one)) for one in my_share(moving)]
        added = [writer.write(one.record, _payload(pending, one)) for one in my_share(new)]
    # Joining waits for all ranks, so none reads a shard before it is finished.
    places = dict(zip(moving, join_shares(moved), strict=True))
    return [places.get(record, record) for record in kept] + join_shares(added)


def _payload(pending: Pending, made: Made) -> bytes:
    if (found := pending.read(made.name)) is None:
        raise UserError(
            f'The exemplar of {made.record.key} has gone from {pending.folder}. '
            'Continue with --resume, which makes it again.'
        )
    return found[1]
