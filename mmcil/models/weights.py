"""Finds pretrained weights, and loads them whole or not at all."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from errno import EACCES, EDQUOT, ENOSPC, ENOTDIR, EROFS
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

import torch
from torch import Tensor, nn

from mmcil.errors import UserError, did_you_mean, some
from mmcil.runtime.ranks import on_main_rank
from mmcil.runtime.tensors import read_weights

WEIGHTS_FILE = 'model.safetensors'
_FILE_SUFFIXES = ('.bin', '.ckpt', '.pt', '.pth', '.safetensors')


def is_file_name(source: str) -> bool:
    """As opposed to the name of something to download."""
    is_path = source.endswith(_FILE_SUFFIXES) or Path(source).expanduser().exists()
    return is_path and '://' not in source


def is_address(source: str) -> bool:
    return urlparse(source).scheme in ('http', 'https')


def find_weights(source: str) -> Path:
    """The file that a path, an address or a Hugging Face repository stands for.

    What is not here yet is downloaded, once. For an address, every rank must call it.
    """
    if is_address(source):
        return _downloaded(source)
    if '://' in source:
        raise UserError(
            f'Cannot load weights from {source}. Give a file, an http or https address, '
            "or a Hugging Face repository, such as 'timm/resnet50.tv_in1k'."
        )
    if is_file_name(source):
        return Path(source).expanduser()
    return hub_folder(source, None, [WEIGHTS_FILE], 'file', 'give a file of weights') / WEIGHTS_FILE


def hub_folder(
    source: str, revision: str | None, names: Sequence[str], kind: str, cure: str
) -> Path:
    """The folder in Hugging Face's cache that holds these files of a repository.

    ``kind`` is what else ``source`` could have been, and ``cure`` what to do if it is neither.
    """
    from huggingface_hub import constants

    # A commit never changes, so the client, which is slow to import, has nothing to ask.
    if revision and re.fullmatch('[0-9a-f]{40}', revision):
        repository = Path(constants.HF_HUB_CACHE, f'models--{source.replace("/", "--")}')
        if all((repository / 'snapshots' / revision / name).is_file() for name in names):
            return repository / 'snapshots' / revision
    from huggingface_hub import hf_hub_download

    try:
        paths = [hf_hub_download(source, name, revision=revision) for name in names]
    except Exception as error:  # The hub's errors depend on its HTTP library of the day.
        fault = _hub_fault(error, source, names) or (
            f'{source!r} is not a {kind}, and Hugging Face did not serve it '
            f'({type(error).__name__}). Check the name and the network'
        )
        raise UserError(f'{fault}, or {cure}.') from error
    return Path(paths[0]).parent


def _hub_fault(error: BaseException | None, source: str, names: Sequence[str]) -> str | None:
    """The cause and its cure, where they are not the name or the network."""
    from huggingface_hub import constants, errors

    if error is None:
        return None
    status = getattr(getattr(error, 'response', None), 'status_code', None)
    if isinstance(error, errors.GatedRepoError):
        return f'{source} is gated. Accept its terms on Hugging Face, and set HF_TOKEN'
    if isinstance(error, errors.RevisionNotFoundError):
        return f'{source} has no such revision. Correct `revision`'
    if status == 404 and isinstance(error, errors.EntryNotFoundError):
        return f'{source} lacks one of {some(names)}. Name a repository that has them all'
    if status == 429:
        return 'Hugging Face has had too many requests. Wait a few minutes, set HF_TOKEN'
    if isinstance(error, OSError) and error.errno in (EACCES, EDQUOT, ENOSPC, ENOTDIR, EROFS):
        return f'Cannot write to {constants.HF_HUB_CACHE}: {error.strerror}. Set HF_HOME'
    # Where the cache lacks a file, the client puts an error of its own before the server's.
    return _hub_fault(error.__cause__, source, names)


def _downloaded(address: str) -> Path:
    """It goes to where MMEngine looks for it."""
    path = Path(torch.hub.get_dir(), 'checkpoints', Path(urlparse(address).path).name)

    def download() -> None:
        try:
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                torch.hub.download_url_to_file(address, str(path))
        except OSError as error:
            raise UserError(f'Cannot download {address}: {error}.') from error

    on_main_rank(download)
    # Another node has a cache of its own.
    download()
    return path


def weights_under(weights: Mapping[str, Tensor], module: str) -> dict[str, Tensor]:
    """Those of one submodule, by the names that they have in it."""
    own = (name for name in weights if name.startswith(f'{module}.'))
    return {name.removeprefix(f'{module}.'): weights[name] for name in own}


def load_weights(
    module: nn.Module, weights: Mapping[str, Tensor], source: object, assign: bool = False
) -> None:
    """Load all of ``weights`` into all of ``module``. Growing layers take the stored size.

    With ``assign`` the module takes these very tensors, and copies nothing.
    """
    try:
        missing, unexpected = module.load_state_dict(weights, strict=False, assign=assign)
        misshapen = []
    except RuntimeError as error:
        missing, unexpected = [], []
        state = module.state_dict()
        misshapen = [
            f'{name} is {list(tensor.shape)}, not {list(state[name].shape)}'
            for name, tensor in weights.items()
            if name in state and tensor.shape != state[name].shape
        ] or [str(error)]
    faults = {'missing': missing, 'left over': unexpected, 'of the wrong shape': misshapen}
    if any(faults.values()):
        listed = '; '.join(
            f'{len(names)} {fault} ({some(names, 3)})' for fault, names in faults.items() if names
        )
        raise UserError(
            f'The weights in {source} do not fit the model: {listed}. '
            'Use weights of the architecture in `model`.'
        )


_NAMES = {
    r'embeddings\.cls_token': 'cls_token',
    r'embeddings\.position_embeddings': 'pos_embed',
    r'embeddings\.patch_embeddings\.projection': 'patch_embed.proj',
    r'encoder\.layer': 'blocks',
    r'attention\.output\.dense': 'attn.proj',
    r'attention\.attention': 'attn',
    r'layer_scale(\d)\.lambda1': r'ls\1.gamma',
    r'^layernorm': 'norm',
}


def in_timm_names(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Any other weights come back as they are."""
    if 'encoder.layer.0.layer_scale1.lambda1' not in weights:
        return weights
    renamed = {_timm_name(name): tensor for name, tensor in weights.items()}
    renamed.pop('embeddings.mask_token', None)
    for name in [name for name in renamed if '.query.' in name]:
        parts = [renamed.pop(name.replace('query', part)) for part in ('query', 'key', 'value')]
        renamed[name.replace('query', 'qkv')] = torch.cat(parts)
    return renamed


def _timm_name(name: str) -> str:
    for pattern, replacement in _NAMES.items():
        name = re.sub(pattern, replacement, name)
    return name


def timm_network(model: str, pretrained: bool | str | None, **options: Any) -> nn.Module:
    """``model`` without its classifier. ``pretrained`` is True for timm's own weights."""
    import timm

    if not model.startswith(('hf-hub:', 'hf_hub:')) and not timm.is_model(model):
        raise ValueError(f'timm has no model {model!r}.{did_you_mean(model, timm.list_models())}')
    given = None
    if isinstance(pretrained, str):
        given = dict(state_dict=in_timm_names(read_weights(find_weights(pretrained))))
    try:
        return timm.create_model(
            model, bool(pretrained), pretrained_cfg_overlay=given, num_classes=0, **options
        )
    except Exception as error:  # From the hub's HTTP library of the day, or from any loader.
        if not pretrained:
            raise
        raise UserError(
            f'Cannot load the weights of {model}{f" from {pretrained}" if given else ""} '
            f'({type(error).__name__}: '
            f'{" ".join(str(error).split())[:300]}). Check the name and the network, '
            'or give a file of its weights as `pretrained`.'
        ) from error


def preprocessing_of(network: nn.Module) -> dict[str, Any]:
    """The sizes, statistics and interpolation that its weights were trained under."""
    from timm.data import resolve_model_data_config

    return resolve_model_data_config(network)


@dataclass(frozen=True)
class BackboneFacts:
    """What comes with pretrained weights. A backbone's class gives it in ``describe(**config)``.

    Attributes:
        channels: Those of its output.
        mean: Of the red, green and blue values that it was trained on, from 0 to 255.
        std: Likewise.
        motion_channels: So many of its last channels are of the clip's motion.
    """

    channels: int
    mean: list[float]
    std: list[float]
    motion_channels: int = 0


def in_bytes(shares: Sequence[float]) -> list[float]:
    """Pixel values from 0 to 1 as values from 0 to 255, rounded as a person would type them."""
    return [round(255 * share, 6) for share in shares]
