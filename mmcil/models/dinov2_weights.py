"""DINOv2's authors publish it under the names of Hugging Face's ``transformers``, not timm's."""

import re

import torch
from torch import Tensor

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
