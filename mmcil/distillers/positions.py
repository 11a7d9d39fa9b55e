"""Layer outputs as a vector for each position, such as each step of a caption."""

from torch import Tensor

from mmcil.errors import UserError
from mmcil.structures import Step


def by_position(output: Tensor) -> Tensor:
    """``[N, T, C, H, W]`` to ``[N, T * H * W, C]``."""
    return output.movedim(2, -1).flatten(1, 3)


def paired_outputs(step: Step, layer: str, mask: str | None) -> tuple[Tensor, Tensor, Tensor]:
    """The student's and the teacher's ``[N, positions, C]``, and which positions count.

    The student's is cut to the teacher's C, which leaves out new classes or words.
    """
    assert step.teacher is not None
    teacher = by_position(step.teacher[layer])
    student = by_position(step.student[layer])[..., : teacher.shape[-1]]
    counts = teacher.new_ones(teacher.shape[:2]) if mask is None else step.student[mask].flatten(1)
    if counts.shape != teacher.shape[:2]:
        raise UserError(f'Layer {mask!r} cannot mask {layer!r}: it needs one number a position.')
    return student, teacher, counts
