from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.device import get_device
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import DefaultScope

import mmcil.plugins  # noqa: F401
from mmcil.config_files import apply_options, import_custom_modules, load_config
from mmcil.engine.checkpoint import load_checkpoint
from mmcil.engine.scorer import Scorer
from mmcil.engine.stored_config import scoring_config
from mmcil.errors import config_key
from mmcil.evaluation.results import Scores
from mmcil.models.weights import load_weights
from mmcil.registry import MODELS
from mmcil.runtime.ranks import join_group
from mmcil.runtime.run_folder import RunFolder
from mmcil.structures.task import chain_tasks


def score(
    run: str | PathLike[str],
    *,
    data_root: str | PathLike[str] | None = None,
    split: str | None = None,
    config: str | PathLike[str] | Config | None = None,
    trust: bool = False,
    cfg_options: Mapping[str, Any] | None = None,
) -> Scores:
    """Score a checkpoint as its run did, and return ``metrics`` and ``per_task``. Writes nothing.

    Args:
        run: A checkpoint, or a run's folder for its last finished task.
        data_root: The data, if it is no longer where the run had it.
        split: ``'test'`` or ``'val'``. By default the one that the run was scored on.
        config: A config to use in place of the stored one.
        trust: Run the stored config's ``custom_imports``, and build any type that it names.
        cfg_options: Overrides by dotted key.
    """
    join_group()
    path = RunFolder(Path(run)).require_task_checkpoint() if Path(run).is_dir() else Path(run)
    checkpoint = load_checkpoint(path)
    stored = checkpoint['config']
    cfg = scoring_config(stored, trust) if config is None else load_config(config)
    apply_options(cfg, cfg_options or {})
    import_custom_modules(cfg.get('custom_imports'))
    if data_root is not None:
        cfg.data_root = str(data_root)

    with DefaultScope.overwrite_default_scope('mmaction'):
        scorer = Scorer(cfg, split or stored['train_cfg'].get('split', 'test'))
        with config_key('model'):
            model = revert_sync_batchnorm(MODELS.build(cfg.model))
    load_weights(model, checkpoint['state_dict'], path)
    tasks = chain_tasks(checkpoint['tasks'])
    scorer.check(model.to(get_device()), tasks)
    return scorer.score(model, tasks).scores
