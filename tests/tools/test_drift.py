import runpy

import pytest

from tests.support.runs import REPOSITORY, results


def test_the_diagonal_is_the_error_that_each_task_recorded(finished_run):
    rows = runpy.run_path(str(REPOSITORY / 'tools/drift.py'))['rows']
    stored = [line.split()[3:] for line in rows(finished_run, per_class=2) if 'stored' in line]
    assert list(map(len, stored)) == [3, 2, 1]
    recorded = [step['statistics']['memory'] for step in results(finished_run)['steps']]
    expected = [one['feature_error'] for one in recorded]
    assert [float(row[0]) for row in stored] == pytest.approx(expected, abs=1e-4)
