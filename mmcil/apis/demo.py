"""Fine-tuning against FrameMaker, on generated videos and with no download."""

from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from mmengine.dist import barrier

from mmcil.apis.training import train
from mmcil.datasets.generated import generate_videos
from mmcil.datasets.prepare import prepare
from mmcil.evaluation.results import StepResult
from mmcil.runtime.console import show
from mmcil.runtime.ranks import join_group, on_main_rank
from mmcil.visualization.tables import curves_table

_VIDEOS_PER_CLASS = 40


def run_demo(work_dir: Path | None = None) -> dict[str, list[StepResult]]:
    """Run both methods from one base task. A ``work_dir`` is kept, and resumed if used."""
    join_group()
    with ExitStack() as cleanup:
        folder = work_dir or Path(
            on_main_rank(lambda: cleanup.enter_context(TemporaryDirectory(prefix='mmcil_demo_')))
        )
        root = folder / 'data'
        on_main_rank(lambda: _make_data(folder / 'videos', root))

        def run(method: str, base_from: Path | None = None) -> list[StepResult]:
            config = f'{method}/tsm_tiny_demo'
            return train(
                config, data_root=root, work_dir=folder / method, base_from=base_from, resume=True
            )['steps']

        show('== Fine-tuning: each task trains on its own videos alone ==')
        curves = {'Fine-tuning': run('finetune')}
        show('\n== FrameMaker: the same base task, then one condensed frame for an old video ==')
        curves['FrameMaker'] = run('framemaker', base_from=folder / 'finetune')
        show('\n== Accuracy on all classes seen so far ==\n' + curves_table(curves, 'cnn'))
        barrier()
    return curves


def _make_data(videos: Path, root: Path) -> None:
    if not (root / 'classes.txt').exists():
        generate_videos(videos, _VIDEOS_PER_CLASS)
        prepare('folder', videos, root, test_fraction=0.3)
