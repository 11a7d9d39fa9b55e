import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any

from mmcil.config import apply_options
from mmcil.datasets.prepare.files import VideoFolder, holds_frames
from mmcil.errors import UserError, arguments, require_positive, some
from mmcil.inference.answer_file import AnswerFile, columns_of, require_answer_file
from mmcil.inference.answers import Prediction, webvtt
from mmcil.inference.exported import is_export
from mmcil.inference.predictor import Predictor
from mmcil.runtime.draws import draw
from mmcil.runtime.files import require_no_dead_link, sha256_of, write_text
from mmcil.runtime.launch import is_first_rank, with_pytorch

_LOADER_KEYS = ('test_dataloader.num_workers', 'test_dataloader.prefetch_factor')


def predict(
    run: str | PathLike[str],
    videos: str | PathLike[str] | Sequence[str | PathLike[str]],
    *,
    by: str = 'head',
    top: int = 3,
    reject: bool | float | None = None,
    timeline: bool | None = None,
    window: float | None = None,
    vtt: str | PathLike[str] | None = None,
    out: str | PathLike[str] | None = None,
    trust: bool = False,
    device: str | None = None,
    cfg_options: Mapping[str, Any] | None = None,
    on_answer: Callable[[Prediction], None] | None = None,
    on_error: Callable[[UserError], None] | None = None,
) -> list[Prediction]:
    """Classify or caption files, as the run's test pipeline would. See also ``Predictor``.

    Args:
        run: A run's folder, a checkpoint, or a folder that ``mmcil export`` wrote.
        videos: Files, and folders to take all videos below, in the order of their paths.
        by: ``'head'``, or ``'nme'`` for the nearest class mean.
        top: How many of the best classes to give.
        reject: By default a video gets no label if it is plainly of no known class. A number is
            stricter, and is the share of known classes' videos that keep their label. True is
            0.9, and False labels every video.
        timeline: Whether to label each video stretch by stretch, in ``segments``. None does so
            where a video is far longer than the training videos.
        window: The seconds that a timeline sees at a time. By default the model chooses.
        vtt: A folder to write each timeline into, as ``NAME.vtt``. No file is replaced.
        out: A ``.csv`` or ``.jsonl`` file that takes the answers as they come, in place of the
            returned list. The videos that it has already are skipped.
        trust: Run the stored config's ``custom_imports``, and build any type that it names.
        device: ``'cpu'``, ``'cuda'`` or ``'cuda:N'``. By default a GPU, if there is one.
        cfg_options: Overrides by dotted key.
        on_answer: Gets each answer as it comes, in place of the returned list.
        on_error: Gets the error of each video that does not load, which is then left out.
            Without it the first is raised, unless ``out`` takes it as a row.
    """
    with arguments():
        if not timeline and (window, vtt) != (None, None):
            raise ValueError('--window and --vtt need --timeline.')
        if window is not None:
            require_positive('window', window)
    given = [videos] if isinstance(videos, str | PathLike) else videos
    files = video_files([Path(path).expanduser() for path in given])
    if path := None if out is None else Path(out).expanduser():
        require_answer_file(path)
        files = list({os.path.abspath(file): file for file in files}.values())
    is_resumed = bool(path and path.exists())
    subtitles = {} if vtt is None else _subtitle_files(files, Path(vtt).expanduser(), is_resumed)
    predictions: list[Prediction] = []
    with ExitStack() as resources:
        if is_spread := not is_export(run) and with_pytorch():
            from mmcil.runtime.devices import on_device
            from mmcil.runtime.ranks import join_group, on_main_rank

            resources.enter_context(on_device(device))
            join_group()
        # A predictor has no loader, so it would refuse these.
        options = dict(cfg_options or {})
        loading = {key: options.pop(key) for key in _LOADER_KEYS if key in options and is_spread}
        predictor = Predictor(
            run,
            by=by,
            top=top,
            reject=reject,
            split_long=timeline is None,
            trust=trust,
            device=device,
            cfg_options=options,
        )
        classes = predictor.classes
        if timeline and not classes:
            raise UserError('This run captions videos, and --timeline is for a recognizer.')
        if is_spread:
            apply_options(predictor.model.cfg, loading)
        table: AnswerFile | None = None

        def take_up(path: Path) -> tuple[set[str], dict[str, str]]:
            nonlocal table
            settings = str(
                [by, top, reject, timeline, window and float(window), sorted(options.items())]
            )
            model = f'm{draw(sha256_of(*predictor.model.files), settings):016x}'[:9]
            columns = columns_of(not classes, bool(timeline), min(top, len(classes)))
            table = resources.enter_context(closing(AnswerFile(path, columns, model)))
            return table.done, table.failed

        if path:
            done, failed = on_main_rank(partial(take_up, path)) if is_spread else take_up(path)
            for file in map(os.path.abspath, files):
                if on_error and file in failed:
                    on_error(UserError(f'{failed[file]} To try it again, delete its row in {out}.'))
            new = [file for file in files if os.path.abspath(file) not in done]
            if len(new) < len(files) and is_first_rank():
                print(f'{out} has {len(files) - len(new):,} of the videos, and lacks {len(new):,}.')
            files = new
        outcomes = _outcomes(predictor, files, is_spread, bool(timeline), window)
        # Answers in a terminal are progress enough, and an export's installation may lack tqdm.
        if not (on_answer and sys.__stdout__ and sys.__stdout__.isatty()) and find_spec('tqdm'):
            from mmcil.runtime.console import track

            outcomes = track(outcomes, len(files), 'predicting')
        for file, outcome in zip(files, outcomes, strict=True):
            if subtitles and isinstance(outcome, Prediction) and is_first_rank():
                _write_subtitles(subtitles[file], webvtt(outcome.segments or ()))
            if table:
                table.add(file, outcome)
            if isinstance(outcome, UserError):
                if on_error:
                    on_error(outcome)
                elif not path:
                    raise outcome
            elif on_answer:
                on_answer(outcome)
            elif not path:
                predictions.append(outcome)
    return predictions


def _outcomes(
    predictor: Predictor, files: list[str], is_spread: bool, timeline: bool, window: float | None
) -> Iterable[Prediction | UserError]:
    load: Callable[[str], Any] = str if timeline else predictor.load
    answer: Callable[[Any], Prediction] = partial(predictor.timeline, window=window)
    if not timeline:
        answer = partial(_answer_one, predictor)
    if not is_spread:
        return (_attempt(load, answer, file) for file in files)
    from mmcil.inference.run_models import map_files

    return map_files(load, answer, files, predictor.model.cfg.test_dataloader)


def _answer_one(predictor: Predictor, loaded: Any) -> Prediction:
    return predictor.answer([loaded])[0]


def _attempt(load: Callable, answer: Callable, file: str) -> Prediction | UserError:
    try:
        return answer(load(file))
    except UserError as error:
        return error


def video_files(paths: Sequence[Path]) -> list[str]:
    """The files themselves, and the videos below the folders."""
    if missing := [path for path in paths if not path.exists()]:
        require_no_dead_link(missing[0])
        raise UserError(f'There is no video or folder at {some(missing)}.')
    files: list[str] = []
    for path in paths:
        if path.is_dir() and not holds_frames(list(os.scandir(path))):
            folder = VideoFolder(path)
            folder.require_videos()
            for note in folder.notes() if is_first_rank() else ():
                print(f'{path}: {note}')
            files += [str(path / name) for name in folder.videos]
        else:
            files.append(str(path))
    return files


def _subtitle_files(files: Sequence[str], folder: Path, is_resumed: bool) -> dict[str, Path]:
    """Players look for subtitles under their video's name."""
    owners: dict[Path, str] = {}
    for file in files:
        path = folder / f'{Path(file).stem}.vtt'
        if owners.setdefault(path, file) != file:
            raise UserError(
                f'{owners[path]} and {file} would both write {path}. Take them in turn.'
            )
        if path.exists() and not is_resumed:
            _write_subtitles(path, None)
    return {file: path for path, file in owners.items()}


def _write_subtitles(path: Path, text: str | None) -> None:
    """A command that was killed may have written just this."""
    if text is None or (path.exists() and path.read_bytes() != text.encode()):
        raise UserError(f'There is a {path} already. Remove it, or name another --vtt folder.')
    write_text(path, text)
