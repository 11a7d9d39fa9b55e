"""The config key ``video_reader``, which gives all of a config's pipelines one reader."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from mmengine.config import Config

from mmcil.errors import config_key, require_choice

# Each reader's step that opens a video, and its steps that decode, the preferred one first.
_STEPS = dict(
    decord=('DecordInit', 'mmcil.OrderedDecode', 'DecordDecode'),
    pyav=('mmcil.VideoInit', 'mmcil.VideoDecode'),
)


def apply_reader(cfg: Config) -> None:
    """Rewrite the pipelines in place, so that a stored config names the reader that it ran."""
    if (reader := cfg.get('video_reader')) is None:
        return
    with config_key('video_reader'):
        require_choice('video_reader', reader, *_STEPS, 'auto')
        places = list(_pipelines(cfg))
        if reader == 'auto':
            for holder, key in places:
                if not any(map(_asks_for_decord, holder[key])):
                    holder[key] = with_reader(holder[key], 'pyav')
            return
        for holder, key in places:
            holder[key] = with_reader(holder[key], reader)
        opening = _name(_STEPS[reader][0])
        if not any(_name_of(step) == opening for holder, key in places for step in holder[key]):
            raise ValueError('no pipeline has DecordInit or mmcil.VideoInit. Remove the key.')


def require_pyav(cfg: Config) -> None:
    """For the commands that have no other reader."""
    with config_key('video_reader'):
        require_choice('video_reader', cfg.get('video_reader') or 'pyav', 'pyav', 'auto')


def with_reader(steps: Sequence[Any], reader: str) -> list[Any]:
    """``steps``, with those of the other reader replaced."""
    (other,) = _STEPS.keys() - {reader}
    opening, *decoding = map(_name, _STEPS[other])
    swaps = {opening: _STEPS[reader][0], **dict.fromkeys(decoding, _STEPS[reader][1])}
    return [dict(type=swaps[name]) if (name := _name_of(one)) in swaps else one for one in steps]


def _asks_for_decord(step: Any) -> bool:
    """Whether it is MMAction2's own way to decode, or has arguments that PyAV would drop."""
    name = _name_of(step)
    return name == 'DecordDecode' or (name == 'DecordInit' and len(step) > 1)


def _pipelines(holder: Any) -> Iterator[tuple[Any, str]]:
    if isinstance(holder, Mapping | Config):
        for key, value in holder.items():
            if str(key).endswith('pipeline') and isinstance(value, list | tuple):
                yield holder, key
            else:
                yield from _pipelines(value)
    elif isinstance(holder, list | tuple):
        for value in holder:
            yield from _pipelines(value)


def _name_of(step: Any) -> str:
    return _name(step.get('type', '')) if isinstance(step, Mapping) else ''


def _name(kind: Any) -> str:
    return getattr(kind, '__name__', str(kind)).rpartition('.')[2]
