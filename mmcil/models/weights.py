"""Finds weights and loads them strictly. MMEngine would warn, and train on."""

from collections.abc import Mapping
from pathlib import Path

from huggingface_hub import hf_hub_download
from torch import Tensor, nn

from mmcil.errors import UserError, some

_FILE_SUFFIXES = ('.bin', '.ckpt', '.pt', '.pth', '.safetensors')


def is_file_name(source: str) -> bool:
    """As opposed to the name of something to download."""
    is_path = source.endswith(_FILE_SUFFIXES) or Path(source).expanduser().exists()
    return is_path and '://' not in source


def fetch_weights(source: str, revision: str | None = None) -> Path:
    """A file's path, or the cached ``model.safetensors`` of a Hugging Face repository."""
    if '://' in source:
        raise UserError(
            f'Cannot load weights from {source}. Download the file and give its path, '
            "or name a Hugging Face repository, such as 'timm/resnet50.tv_in1k'."
        )
    if is_file_name(source):
        return Path(source).expanduser()
    try:
        return Path(hf_hub_download(source, 'model.safetensors', revision=revision))
    except Exception as error:  # The hub's errors depend on its HTTP library of the day.
        raise UserError(
            f'{source!r} is not a file, and Hugging Face did not serve it '
            f'({type(error).__name__}). Check the name and the network, or give a file of weights.'
        ) from error


def load_weights(module: nn.Module, weights: Mapping[str, Tensor], source: object) -> None:
    """Load all of ``weights`` into all of ``module``. Growing layers take the stored size."""
    try:
        missing, unexpected = module.load_state_dict(weights, strict=False)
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
