"""Each benchmark runs on its own input, and its two sides agree. Speed is not asserted."""

import json
import sys

import pytest

from tests.support.launching import run
from tests.support.runs import results

pytestmark = pytest.mark.slow


def figures(name, *flags):
    return json.loads(run(sys.executable, f'tools/benchmarks/{name}.py', *flags).splitlines()[-1])


@pytest.mark.parametrize(
    'command',
    [
        'condense --clips 1 --steps 5',
        'loader --clips 4',
        'train_step --clips 1',
        'caption --samples 8',
        'long_videos --megabytes 8 --minutes 1',
        'stretches --minutes 2',
    ],
)
def test_a_benchmark_ends_with_its_figures(command):
    found = figures(*command.split(), '--repeats', 1)
    assert {'speedup', 'precision', 'hardware'} <= found.keys()


def test_scale_counts_the_work_that_it_adds():
    found = figures('scale', '--factor', 2)
    assert found['classes_a_task']['work']['factor'] == pytest.approx(2, abs=0.1)
    assert found['tasks']['work']['factor'] > 2


def test_a_frozen_backbone_encodes_each_video_once():
    found = figures('frozen', '--videos', 5, '--repeats', 1)['videos_by_passes']
    # A run first tries its config on a few single videos.
    assert found['ours']['1'] >= 22 * 5 - 6
    assert '11' in found['baseline']


def test_processes_share_one_copy_of_the_memory():
    found = figures('shared_memory', '--megabytes', 200, '--processes', 4)
    assert found['sum_of_rss_mb'] > 3.5 * 200
    assert found['ram_mb'] < 1.5 * 200


def test_the_benchmarks_of_predicting_end_with_their_figures(actions_run, data_root):
    found = figures(
        'timeline', actions_run, '--data-root', data_root, '--videos', 2, '--minutes', 2
    )
    assert found['peak_megabytes']['long'] < 1.1 * found['peak_megabytes']['minute']
    found = json.loads(run(sys.executable, 'tools/unknown_videos.py', actions_run, data_root))
    assert found['accuracy'] == pytest.approx(
        results(actions_run)['steps'][-1]['metrics']['cnn'], abs=0.01
    )
    table = run(sys.executable, 'tools/off_centre.py', actions_run, data_root).splitlines()
    assert [row.split()[1] for row in table[-2:]] == ['wide', 'portrait']
    found = figures(
        'predictor', actions_run, '--data-root', data_root, '--repeats', 1, '--accuracy'
    )
    assert found['onnx']['same_label'] > 90


def test_many_tasks_are_timed_early_and_late():
    found = figures('many_tasks', '--tasks', 5)
    assert (found['early']['test_videos'], found['late']['test_videos']) == (4, 8)
