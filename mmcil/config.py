"""Finds and reads configs, and applies those overrides that a command reads."""

import re
from collections.abc import Iterator, Mapping
from copy import deepcopy
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmcil.config_migration import is_old_config_file, migrate_config
from mmcil.errors import PLUGIN_PACKAGES, UserError, config_key, did_you_mean

if TYPE_CHECKING:
    from mmengine.config import Config

_PACKAGE = Path(__file__).parent
# A wheel has the configs inside the package, and a checkout beside it.
_SHIPPED = _PACKAGE / 'configs' if (_PACKAGE / 'configs').is_dir() else _PACKAGE.parent / 'configs'

#: The top-level keys that mean something. Any other name in a file is one of its variables.
KEYS = (
    *('model', 'load_from', 'embed_encoders', 'scenario', 'memory', 'distillers', 'selectors'),
    *('extra_parts', 'data_root', 'class_names', 'earlier_data', 'official_lists', 'video_reader'),
    *('train_dataloader', 'val_dataloader', 'test_dataloader', 'frame_cache', 'extractors'),
    *('extract_dataloader', 'train_cfg', 'val_cfg', 'test_cfg', 'val_evaluator', 'test_evaluator'),
    *('optim_wrapper', 'param_scheduler', 'auto_scale_lr', 'find_unused_parameters', 'randomness'),
    *('runner_type', 'default_scope', 'custom_imports', 'default_hooks', 'custom_hooks', 'env_cfg'),
    *('launcher', 'log_level', 'log_processor', 'visualizer', 'experiment_name', 'work_dir'),
    'resume',
)
_PKG_RESOURCES = ". MMEngine needs it for `mmaction::` bases: pip install 'setuptools<82'"


def shipped_names() -> list[str]:
    paths = (path.relative_to(_SHIPPED).with_suffix('') for path in _SHIPPED.glob('[a-z]*/*.py'))
    return sorted(path.as_posix() for path in paths)


def find_config(name: str | PathLike[str]) -> Path:
    if Path(name).is_file():
        return Path(name)
    short = Path(name).as_posix().removeprefix('configs/').removesuffix('.py')
    if short not in shipped_names():
        raise UserError(
            f'{name} is neither a file nor a shipped config.'
            + (did_you_mean(short, shipped_names()) or ' `mmcil config` lists those.')
        )
    return _SHIPPED / f'{short}.py'


def config_name(cfg: 'Config') -> str | None:
    """``FOLDER/FILE``, since methods share file names. None if it is not from a file."""
    if cfg.filename is None:
        return None
    path = Path(cfg.filename).absolute()
    return f'{path.parent.name}/{path.stem}'.lstrip('/')


def load_config(
    config: 'str | PathLike[str] | Config',
    options: Mapping[str, Any] | None = None,
) -> 'Config':
    """Read or copy ``config``, and apply dotted ``options``. Nothing is imported yet."""
    from mmengine.config import Config

    if isinstance(config, Config):
        cfg = deepcopy(config)
    else:
        path = find_config(config)
        try:
            cfg = Config.fromfile(path, import_custom_modules=False)
        except Exception as error:  # A config is code, and can raise anything.
            advice = _PKG_RESOURCES if getattr(error, 'name', None) == 'pkg_resources' else ''
            raise UserError(
                f'Cannot read {path}: {type(error).__name__}: {error}{advice}'
            ) from error
        if is_old_config_file(path):
            for key, value in migrate_config(cfg.to_dict()).items():
                cfg[key] = value
    apply_options(cfg, options or {})
    _drop_delete_marks(cfg)
    return cfg


def _drop_delete_marks(node: Any) -> None:
    """MMEngine leaves ``_delete_=True`` in a dict that had nothing to replace."""
    for _, value in node.items():
        if isinstance(value, dict):
            value.pop('_delete_', None)
            _drop_delete_marks(value)


def apply_options(cfg: 'Config', options: Mapping[str, Any]) -> None:
    """MMEngine would take a mistyped key as a new one, which nothing reads."""
    for key, value in options.items():
        top, *rest = key.split('.')
        if top not in KEYS and top not in cfg:
            raise UserError(f'The config has no key `{top}`.{did_you_mean(top, KEYS)}')
        # None may still switch off a key that is refused.
        if top not in KEYS and (value is not None or rest or top.endswith('_pipeline')):
            loader = top.removesuffix('_pipeline') + '_dataloader'
            copy = '.'.join([loader, 'dataset.pipeline', *rest])
            raise UserError(
                f'`{top}` was copied when the config was read, so changing it does nothing. '
                + (
                    f'Change `{copy}`.'
                    if loader in KEYS
                    else 'Change the keys that hold its value.'
                )
            )
        with config_key(key):
            # A copy, since merging takes `_delete_` out of it.
            cfg.merge_from_dict({key: deepcopy(value)})


def override_stored(cfg: 'Config', options: Mapping[str, Any] | None) -> None:
    """Apply a user's options to a checkpoint's config, and import the modules that they name.

    A config that extends a run is to train, and any other is to score or predict.
    """
    is_extension = bool((cfg.get('train_cfg') or {}).get('extends'))
    # Only a captioner that predicts is given its extractors without the keys that train.
    is_predicting = 'extractors' in cfg and 'train_cfg' not in cfg
    apply_options(cfg, options or {})
    require_read('extend' if is_extension else 'predict' if is_predicting else 'test', cfg, options)
    if any(key.startswith('custom_imports') for key in options or {}):
        import_custom_modules(cfg.custom_imports)


# The patterns below match the start of a dotted key.
_WORKERS = 'num_workers|prefetch_factor|pin_memory'
_ANY_COMMAND = 'custom_imports|video_reader'
# What a command that does not train reads, and how to say so.
_READ = dict(
    test=(
        f'{_ANY_COMMAND}|model|data_root|class_names|earlier_data|official_lists|test_evaluator'
        rf'|test_dataloader\.(dataset|batch_size|{_WORKERS})|val_dataloader\.dataset(?!\.pipeline)',
        'scoring, which reads the model, the held-out videos and `test_evaluator`',
    ),
    predict=(
        rf'{_ANY_COMMAND}|model|extractors|test_dataloader\.dataset\.(pipeline|features)',
        "a finished model's answers, which follow from `model`, "
        "`test_dataloader.dataset.pipeline` and a captioner's `extractors`",
    ),
    extract=(
        rf'{_ANY_COMMAND}|extractors|extract_dataloader|train_dataloader\.dataset\.domains',
        '`extract`, which reads `extractors` and `extract_dataloader`',
    ),
)
#: Keys that MMAction2's configs have for its own loops. A file may hold them, with the reason
#: why they do nothing here.
STOCK_KEYS = {
    'val_cfg|test_cfg': 'the one loop is `train_cfg`',
    'val_evaluator': '`test_evaluator` scores both splits',
    r'val_dataloader\.(?!dataset)\w+': '`test_dataloader` loads for every pass that does not train',
    r'(train|test)_dataloader\.sampler': 'mmcil orders the samples itself',
    r'test_dataloader\.persistent_workers': 'each pass that does not train starts its own workers',
    r'default_hooks\.checkpoint\.(?!save_best|rule|type)\w+': 'the loop saves its own checkpoints',
    r'default_hooks\.sync_buffers': "the loop keeps the ranks' buffers equal",
    r'randomness\.diff_rank_seed': 'every draw is keyed by the rank where ranks must differ',
}
_INITIAL_WEIGHTS = r'load_from|model(\.\w+)*\.(pretrained|init_cfg)'
_STOCK_DATASETS = {'VideoDataset', 'RawframeDataset', 'RepeatDataset', 'RepeatAugDataset'}


def require_read(command: str, cfg: 'Config', options: Mapping[str, Any] | None) -> None:
    """Refuse an override that could not change what ``command`` does.

    A file holds keys for all commands, and some that its bases have left. Whoever types a key
    expects it to act.

    Args:
        command: ``'train'``, ``'extend'``, ``'test'``, ``'predict'`` or ``'extract'``.
        cfg: The config, with ``options`` applied.
        options: By dotted key.
    """
    idle = dict(_idle_keys(command, cfg))
    for path, value in leaves(options or {}):
        key = '.'.join(path)
        if path[-1] == '_delete_':
            continue
        if command in _READ and not _starts_with(_READ[command][0], key):
            raise UserError(f'`{key}` has no effect on {_READ[command][1]}. Leave it out.')
        for pattern, reason in idle.items():
            # To switch off what is idle does what it says.
            if value is not None and _starts_with(pattern, key):
                raise UserError(f'`{key}` would have no effect: {reason}.')


def _starts_with(pattern: str, key: str) -> bool:
    return re.match(rf'({pattern})(\.|$)', key) is not None


def stock_keys(cfg: 'Config') -> list[str]:
    """The keys that ``cfg`` holds for MMAction2's own loops."""
    keys = ('.'.join(path) for path, value in leaves(cfg.to_dict()) if value is not None)
    found = (re.match(rf'({"|".join(STOCK_KEYS)})(\.|$)', key) for key in keys)
    return list(dict.fromkeys(match[1] for match in found if match and '_scope_' not in match[1]))


def _idle_keys(command: str, cfg: 'Config') -> Iterator[tuple[str, str]]:
    """Patterns of keys that the command or the other settings leave idle, each with the reason."""
    yield from STOCK_KEYS.items()
    if command == 'train':
        yield 'extractors|extract_dataloader', 'it is `mmcil extract` that makes the features'
    elif command != 'extract':
        yield _INITIAL_WEIGHTS, "the weights are the run's"
    if command == 'extend':
        yield r'train_cfg\.(base_task|base_from)', 'the run has its base task already'
        yield 'work_dir', 'the folder is --work-dir'
    if command in ('test', 'predict'):
        yield r'model\.cls_head\.(loss_cls|label_smooth_eps|dropout_ratio)', 'it serves training'
        yield r'model\.cls_head\.(shrinkage|name_worth|motion_weight)', 'the head is solved already'
    if command in ('extend', 'predict') and not cfg.get('extractors'):
        yield 'extractors|extract_dataloader', 'this run reads no extracted features'

    loaders = [cfg.get(f'{split}_dataloader') for split in ('train', 'val', 'test')]
    kinds = {_at(loader, 'dataset', 'type') for loader in loaders if loader}
    if kinds <= _STOCK_DATASETS:
        yield 'data_root', "MMAction2's lists name their own files. --data-root replaces them"
    if kinds <= {'mmcil.VideoList', 'mmcil.CaptionList'}:
        yield 'class_names', 'a data root names its own classes'
    if command in ('train', 'extend'):
        yield from _idle_in_training(cfg, has_base_task=command == 'train')


def _idle_in_training(cfg: 'Config', has_base_task: bool) -> Iterator[tuple[str, str]]:
    if _at(cfg, 'scenario', 'tasks') is not None:
        yield r'scenario\.(base|increment|order_seed)', '`scenario.tasks` names the tasks'
    elif _at(cfg, 'scenario', 'type') == 'mmcil.ClassIncremental' and not (
        _at(cfg, 'scenario', 'base') or _at(cfg, 'train_cfg', 'base_from')
    ):
        yield r'scenario\.increment', 'all classes are in one task until `scenario.base` is set'
    base_epochs = has_base_task and _at(cfg, 'train_cfg', 'base_task', 'epochs')
    if _at(cfg, 'train_cfg', 'epochs_per_task') == 0 and not base_epochs:
        yield (
            r'optim_wrapper\.(optimizer|paramwise_cfg|clip_grad|accumulative_counts)'
            r'|param_scheduler|frame_cache|train_cfg\.(val_interval|base_task\.(lr|warmup_iters))',
            'no task has epochs. Set `train_cfg.epochs_per_task`',
        )
    watchers = str([cfg.get('custom_hooks'), cfg.get('param_scheduler')])
    if not (_at(cfg, 'train_cfg', 'val_interval') or re.search('EarlyStop|OnPlateau', watchers)):
        yield (
            r'default_hooks\.checkpoint\.(save_best|rule)',
            'nothing is validated. Set `train_cfg.val_interval=1`',
        )


def _at(node: Any, *path: str) -> Any:
    """None where there is no such key, or where a mistake has put something else than a dict."""
    for key in path:
        node = node.get(key) if hasattr(node, 'get') else None
    return node


def import_custom_modules(custom_imports: Mapping[str, Any] | None) -> None:
    from mmengine.utils import import_modules_from_strings

    with config_key('custom_imports'):
        names = (custom_imports or {}).get('imports') or []
        names = [names] if isinstance(names, str) else names
        PLUGIN_PACKAGES.update(str(name).partition('.')[0] for name in names)
        try:
            import_modules_from_strings(**(custom_imports or dict(imports=None)))
        except ImportError as error:
            raise UserError(
                f'`custom_imports` failed: {error.__context__ or error}. '
                'Install the module, or put its folder on PYTHONPATH.'
            ) from error


def leaves(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each value that holds no others, with the keys that lead to it."""
    if isinstance(value, Mapping | list | tuple) and (value or not path):
        for key, child in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from leaves(child, (*path, str(key)))
    else:
        yield path, value
