import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

import mmcil.plugins  # noqa: F401
from mmcil import __version__
from mmcil.apis.predicting import video_files
from mmcil.datasets.preparation.generated import CLASSES, write_video
from mmcil.datasets.source import Source
from mmcil.datasets.video.reader import VideoReader
from mmcil.errors import UserError
from mmcil.inference.exported import (
    DESCRIPTION,
    FORMAT_VERSION,
    GRAPH,
    ExportedRecognizer,
    segment_middles,
)
from mmcil.inference.onnx_graph import Preprocessing, WholeRecognizer
from mmcil.inference.onnx_writing import quantise, write_graph
from mmcil.inference.recognizer import Recognizer
from mmcil.inference.run_models import RunRecognizer, load_run
from mmcil.runtime.atomic import atomic_folder, write_json
from mmcil.runtime.console import show

_CHECKED_VIDEOS = 16
# Of the mean over videos of the largest difference in any output. OpenCV rounds pixels its own way.
_TOLERANCE = dict(float32=0.03, int8=0.08)


def export(
    run: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str],
    int8: bool = False,
    videos: Sequence[str | os.PathLike[str]] = (),
    trust: bool = False,
    cfg_options: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Write a recognizer as ONNX, if that answers as PyTorch does. Returns its ``export.json``.

    Args:
        run: A checkpoint, or a run's folder for its last finished task.
        out: A new folder, which ``Predictor`` and ``predict`` then take in place of the run.
        int8: Quantise the backbone, which makes it smaller and, on most CPUs, faster.
        videos: Files and folders, of which 16 videos are used to check the export, and to set the
            ranges of int8 convolutions. By default they are the run's own training videos.
        trust: Run the stored config's ``custom_imports``, and build any type that it names.
        cfg_options: Overrides by dotted key.
    """
    given = [videos] if isinstance(videos, str | os.PathLike) else videos
    files = video_files([Path(one).expanduser() for one in given])
    with atomic_folder(Path(out).expanduser().absolute(), '--out') as draft:
        about = _write(load_run(run, 'head', trust, cfg_options), draft, files, int8)
    show(
        "Wrote {}. It gives PyTorch's label on {same_label} of {videos} video(s), and its scores "
        'differ by {difference:.4f} on average.'.format(out, **about['check'])
    )
    return about


def _write(recognizer: object, draft: Path, files: list[str], int8: bool) -> dict[str, Any]:
    if not isinstance(recognizer, RunRecognizer):
        raise UserError('This run captions videos, and only a recognizer can be exported.')
    plan = Preprocessing.of(recognizer.steps)
    files = files or _training_videos(recognizer)
    if int8 and not files:
        raise UserError("--int8 is checked on real videos, and the run's are gone. Give --videos.")
    files = files[:: -(-len(files) // _CHECKED_VIDEOS)] if files else [_generated(draft.parent)]
    about: dict[str, Any] = dict(
        format_version=FORMAT_VERSION,
        mmcil=__version__,
        precision='int8' if int8 else 'float32',
        classes=list(recognizer.classes),
        frames=plan.frames,
        clip_seconds=recognizer.clip_seconds,
    )
    clips = [_clip(file, plan.frames) for file in files] if int8 else []
    expected = [_outputs(recognizer, file) for file in files]
    show('Exporting, which takes a minute or two.')
    write_graph(WholeRecognizer(recognizer.model.cpu(), plan).eval(), draft / GRAPH)
    if int8:
        quantise(draft / GRAPH, clips)
    write_json(draft / DESCRIPTION, about)
    exported = ExportedRecognizer(draft)
    found = [_outputs(exported, file) for file in files]
    about['check'] = _compare(expected, found, about['precision'])
    write_json(draft / DESCRIPTION, about)
    return about


def _training_videos(recognizer: RunRecognizer) -> list[str]:
    """Those that are still there. Only the list is read, and no pipeline is built."""
    config = recognizer.trained.config
    dataset = config['train_dataloader']['dataset']
    with suppress(UserError):
        if dataset['type'] == 'mmcil.VideoList' and config.get('data_root'):
            own = dict(type='mmcil.VideoList', ann_file=dataset['ann_file'], pipeline=[])
            samples = Source(own, config).samples(recognizer.classes, recognizer.classes)
            return list(filter(os.path.isfile, (one.info['filename'] for one in samples)))
    return []


def _generated(folder: Path) -> str:
    write_video(path := folder / 'generated.mp4', CLASSES[0], 0)
    return str(path)


def _clip(file: str, frames: int) -> np.ndarray:
    with VideoReader(file) as reader:
        return np.stack(reader.frames(segment_middles(len(reader), frames)))


def _compare(expected: Sequence[Any], found: Sequence[Any], precision: str) -> dict[str, Any]:
    differences, same = [], 0
    for theirs, ours in zip(expected, found, strict=True):
        differences.append(max(np.abs(a - b).max() for a, b in zip(theirs, ours, strict=True)))
        same += int(theirs[0].argmax() == ours[0].argmax())
    if not (difference := float(np.mean(differences))) <= _TOLERANCE[precision]:
        raise UserError(
            f"The export's scores differ from PyTorch's by {difference:.3f} on average, and "
            f'{_TOLERANCE[precision]} is allowed, so it was not kept.'
            + (' Export it without --int8.' if precision == 'int8' else '')
        )
    return dict(videos=len(found), same_label=same, difference=difference)


def _outputs(recognizer: Recognizer, file: str) -> list[Any]:
    with VideoReader(file) as reader:
        return [
            one for one in recognizer.answer([recognizer.prepare(reader)])[0] if one is not None
        ]
