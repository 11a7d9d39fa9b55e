"""Names that change with any of the values that they are made of."""

import hashlib
from collections.abc import Iterable

import torch
from torch import Tensor, nn


def digest(about: object, tensors: Iterable[Tensor]) -> str:
    state = hashlib.sha256(ascii(about).encode())
    for tensor in tensors:
        state.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return state.hexdigest()[:32]


def weights_digest(module: nn.Module, about: object = None) -> str:
    return digest(about, filter(torch.is_tensor, module.state_dict().values()))
