"""What a checkpoint's config may ask for, when its author is not trusted.

A registry imports and calls any dotted name, and some of OpenMMLab's classes import, unpickle,
download or write whatever their arguments name. So only reviewed types are built.
"""

import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from mmengine.config.utils import MODULE2PACKAGE
from mmengine.registry import Registry, root

from mmcil import registry
from mmcil.config_files import leaves
from mmcil.engine.checkpoints.reviewed_types import OWN, TEXT_ARGUMENTS, UPSTREAM
from mmcil.errors import UserError
from mmcil.models.encoders.files import EncoderFiles
from mmcil.models.weights import is_file_name

_SCOPES = ('mmcil', 'mmaction', 'mmengine')
_REVIEWED = dict(
    mmcil=OWN, **dict.fromkeys(('mmaction', 'mmcv', 'mmengine', 'torch', 'transformers'), UPSTREAM)
)
_TYPE_KEYS = ('type', 'constructor', 'runner_type')
# Some of the harmless classes hand these to a registry, as a type.
_TYPE_OPTIONS = ('resize_type', 'conv_type', 'padding_mode', 'norm', 'act')
_PADDINGS = {'zeros', 'circular', 'constant', 'edge', 'symmetric'}
# SlowFast looks these up in a table of its own, and not in a registry.
_PATHWAYS = [(f'{speed}_pathway', 'type', 'resnet3d') for speed in ('slow', 'fast')]
_SCOPE_KEYS = ('_scope_', 'default_scope')
_STORAGE_KEYS = {'io_backend', 'backend_args', 'file_client_args'}
# Without these, a run writes into its own folder and its data root.
_PLACE = re.compile(
    r'(.*\.)?(\w*save_dir|out_dir|\w+_save_file)|frame_cache\.folder|\w+_hooks\..*filename_tmpl'
)
# MMEngine writes a key into resolved_config.py as it is, and a stream's key names a folder.
_KEY = re.compile(r'[\w -][\w .-]*')


def require_harmless(config: Mapping[str, Any]) -> None:
    kinds = [
        kind for one in (*vars(root).values(), *vars(registry).values()) for kind in _kinds(one)
    ]
    allowed = {name for name, _ in kinds} - {name for name, is_harmless in kinds if not is_harmless}
    for path, value in leaves(config):
        if odd := [key for key in path if not _KEY.fullmatch(key)]:
            _refuse(f'has the key {odd[0]!r}, which is no plain name')
        if objection := _objection(path, value, allowed) or _handed_on(config, path, value):
            _refuse(f'names {value!r} at `{".".join(path)}`, which {objection}')


def confined(config: Mapping[str, Any]) -> dict[str, Any]:
    """``config`` without its places to write to, and without modules that are not yet imported."""
    kept = _without_places(config, '')
    if imports := (kept.pop('custom_imports', None) or {}).get('imports'):
        names = [imports] if isinstance(imports, str) else imports
        kept['custom_imports'] = dict(imports=[name for name in names if name in sys.modules])
    return kept


def _refuse(reason: str) -> None:
    raise UserError(
        f'The checkpoint {reason}. If you trust its author, pass --trust: '
        'that runs its `custom_imports`, and builds all that it names.'
    )


def _objection(path: tuple[str, ...], value: object, allowed: set[str]) -> str | None:
    name = path[-1]
    if (*path[-2:], value) in _PATHWAYS:
        return None
    is_type_option = name in _TYPE_OPTIONS and isinstance(value, str) and value not in _PADDINGS
    if (name in _TYPE_KEYS or is_type_option) and str(value) not in allowed:
        return 'is not registered, or not known to be harmless'
    if name in _SCOPE_KEYS and value not in _SCOPES:
        return 'is not registered'
    if _STORAGE_KEYS.intersection(path) and value not in ('disk', 'local', None):
        return 'is not the local disk'
    if not isinstance(value, str):
        return None
    if (name == 'pretrained' and not is_file_name(value)) or (name == 'model' and ':' in value):
        return 'would be downloaded'
    if name == 'source' and not EncoderFiles.is_at_hand(value):
        return 'would be downloaded'
    return 'would be downloaded' if '://' in value else None


def _handed_on(config: Any, path: tuple[str, ...], value: object) -> str | None:
    """Objects to text in an argument that a type passes to another library."""
    for key in path if isinstance(value, str | bytes) else ():
        if isinstance(config, Mapping):
            kind = str(config.get('type')).rpartition('.')[2]
            if key != 'type' and key not in TEXT_ARGUMENTS.get(kind, [key]):
                return 'could make a library open or fetch something'
            config = {str(name): one for name, one in config.items()}[key]
        else:
            config = config[int(key)]
    return None


def _kinds(candidate: object) -> Iterator[tuple[str, bool]]:
    """Each name that a config could give, and whether what it builds is harmless."""
    if isinstance(candidate, Registry):
        for name, kind in candidate.module_dict.items():
            is_harmless = _is_harmless(name, kind, candidate.scope)
            yield f'{candidate.scope}.{name}', is_harmless
            if candidate.scope in _SCOPES:
                yield name, is_harmless
        for child in candidate.children.values():
            yield from _kinds(child)


def _is_harmless(name: str, kind: Any, scope: str) -> bool:
    """What was reviewed is, and so is what the user's own program has registered."""
    package = kind.__module__.partition('.')[0]
    if package in _REVIEWED:
        return name in _REVIEWED[package]
    file = getattr(sys.modules.get(kind.__module__), '__file__', None) or ''
    is_library = package in MODULE2PACKAGE or re.search(r'/(site|dist)-packages/', file)
    return scope == 'mmcil' or not is_library


def _without_places(value: Any, prefix: str) -> Any:
    if isinstance(value, Mapping):
        paths = {key: f'{prefix}{key}' for key in value}
        kept = [key for key in value if not _PLACE.fullmatch(paths[key])]
        return {key: _without_places(value[key], f'{paths[key]}.') for key in kept}
    if isinstance(value, list | tuple):
        return type(value)(_without_places(one, prefix) for one in value)
    return value
