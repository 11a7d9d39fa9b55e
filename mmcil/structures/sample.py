import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from mmcil.errors import UserError, is_plugin_bug
from mmcil.runtime.crashes import named_on_crash
from mmcil.runtime.stalls import ended_on_stall
from mmcil.runtime.video_files import require_whole_video

#: MMEngine's batch: ``inputs`` and ``data_samples``, each with one entry a sample.
Batch = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Sample:
    """A video or an exemplar that has not been loaded yet.

    Attributes:
        key: The video's path below the data root, and for one of its captions also that
            caption's number. It keys the sample's random draws.
        label: Its class's place in the order of arrival.
        info: What ``pipeline`` starts from.
        pipeline: Turns ``info`` into a dict of ``inputs`` and ``data_samples``.
        from_memory: Whether it is an exemplar.
        is_constant: Whether the model gets the same input from it every time.
        content: Where it is known, a name that no sample with another input has, in any run.
    """

    key: str
    label: int
    info: Mapping[str, Any]
    pipeline: Callable[[dict[str, Any]], dict[str, Any]]
    from_memory: bool = False
    is_constant: bool = False
    content: str = ''

    def source_size(self) -> int:
        """Tells videos of one name apart: a file's bytes, or a folder's frames. Else 0."""
        path = self.info.get('filename', '')
        return os.path.getsize(path) if os.path.isfile(path) else self.info.get('total_frames', 0)

    def load(self) -> dict[str, Any]:
        """Run the pipeline. ``key`` and both flags join the data sample's meta info."""
        where = self.info.get('filename', self.key)
        try:
            if 'filename' in self.info and os.path.isfile(where):
                require_whole_video(where)
            with ended_on_stall(where):
                packed = named_on_crash(
                    where, lambda: self.pipeline({**self.info, 'label': self.label})
                )
            packed['data_samples'].set_metainfo(
                dict(key=self.key, from_memory=self.from_memory, is_constant=self.is_constant)
            )
        except UserError:
            raise
        except Exception as error:  # Decoders raise many types, and none names the file.
            if is_plugin_bug(error):
                raise
            reason = ' '.join(str(error).split())[:300]
            raise UserError(
                f'Cannot load {where} ({type(error).__name__}: {reason}). '
                'Check that the video plays, and that the pipeline suits it.'
            ) from error
        return packed


def tensor_rows(tensor: Tensor, rows: list[int]) -> Tensor:
    if rows == list(range(len(tensor))):
        return tensor
    # Indexing with a list would make the host wait until a GPU has taken it.
    return tensor[torch.tensor(rows).to(tensor.device, non_blocking=True)]


def batch_rows(batch: Batch, rows: list[int]) -> Batch:
    """Some samples of a preprocessed batch."""
    data_samples = [batch['data_samples'][row] for row in rows]
    return dict(inputs=tensor_rows(batch['inputs'], rows), data_samples=data_samples)
