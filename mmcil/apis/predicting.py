from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from mmengine.registry import DefaultScope

import mmcil.plugins  # noqa: F401
from mmcil.config_files import override_stored
from mmcil.datasets.preparation.video_folder import VideoFolder
from mmcil.datasets.video.reader_choice import require_pyav
from mmcil.engine.checkpoints.stored_config import scoring_config
from mmcil.engine.checkpoints.trained_model import Trained
from mmcil.errors import UserError, require_choice, require_count, some
from mmcil.inference.extractors import reads_features, stored_extractors
from mmcil.inference.prediction import Prediction, caption_videos, classify_videos
from mmcil.runtime.console import show
from mmcil.runtime.links import require_no_dead_link
from mmcil.runtime.ranks import join_group, on_main_rank


def predict(
    run: str | PathLike[str],
    videos: str | PathLike[str] | Sequence[str | PathLike[str]],
    *,
    by: str = 'head',
    top: int = 3,
    trust: bool = False,
    cfg_options: Mapping[str, Any] | None = None,
    on_error: Callable[[UserError], None] | None = None,
) -> list[Prediction]:
    """Classify or caption videos, as the run's test pipeline would. Writes nothing.

    Args:
        run: A checkpoint, or a run's folder for its last finished task.
        videos: Files, and folders to take all videos below, in the order of their paths.
        by: ``'head'``, or ``'nme'`` for the nearest class mean.
        top: How many of the best classes to give.
        trust: Run the stored config's ``custom_imports``, and build any type that it names.
        cfg_options: Overrides by dotted key.
        on_error: Gets the error of each video that does not load, which is then left out.
            Without it, the first is raised.
    """
    try:
        require_choice('by', by, 'head', 'nme')
        require_count('top', top)
    except ValueError as error:
        raise UserError(str(error)) from error
    join_group()
    given = [videos] if isinstance(videos, str | PathLike) else videos
    files = on_main_rank(lambda: _files([Path(one).expanduser() for one in given]))
    trained = Trained(run)
    if by == 'nme':
        trained.require_finished()
    cfg = scoring_config(trained.config, trust)
    if reads_features(trained):
        if by != 'head':
            raise UserError(f'{trained.path} captions videos, so it has no class means.')
        cfg.extractors = stored_extractors(trained, trust)
    override_stored(cfg, cfg_options)
    require_pyav(cfg)

    with DefaultScope.overwrite_default_scope('mmaction'):
        model = trained.build_model(cfg)
        if reads_features(trained):
            outcomes = caption_videos(model, cfg, files)
        else:
            outcomes = classify_videos(model, cfg, files, trained.tasks[-1].seen_classes, by, top)
    for error_found in (one for one in outcomes if isinstance(one, UserError)):
        if on_error is None:
            raise error_found
        on_error(error_found)
    return [one for one in outcomes if not isinstance(one, UserError)]


def _files(paths: Sequence[Path]) -> list[str]:
    if missing := [path for path in paths if not path.exists()]:
        require_no_dead_link(missing[0])
        raise UserError(f'There is no video or folder at {some(missing)}.')
    files: list[str] = []
    for path in paths:
        if path.is_dir():
            folder = VideoFolder(path)
            folder.require_videos()
            for note in folder.notes():
                show(f'{path}: {note}')
            files += [str(path / name) for name in folder.videos]
        else:
            files.append(str(path))
    return files
