"""The vision and text sides of an encoder, with the weights of its files."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn.functional import layer_norm, normalize

from mmcil import __version__
from mmcil.errors import UserError
from mmcil.models.encoders.files import EncoderFiles
from mmcil.models.encoders.networks import TextNetwork, VisionNetwork
from mmcil.models.weights import load_weights
from mmcil.runtime.devices import fastest_format
from mmcil.runtime.tensors import digest

# The file is mapped anew for each so many, or a process would seem to hold its weights twice.
_TENSORS_COMPARED_AT_ONCE = 64


class VisionTower(nn.Module):
    """Frames to tokens, through ``blocks``, to a feature for each frame. It starts frozen.

    Its weights are mapped from the files, so building it reads none of them. Its state holds only
    the tensors that differ from the files' or are not in them, and loading a state sets all other
    tensors back to the files'.

    Args:
        files: The encoder's.
        frames: The frames of a clip. X-CLIP's blocks pass messages between them.

    Attributes:
        size: The pixels a side that it was trained on.
        patches: Those of a frame of that size.
        width: The channels of a token, and of a feature.
    """

    def __init__(self, files: EncoderFiles, frames: int) -> None:
        super().__init__()
        vision = files.settings.vision
        self.size, self.patches, self.width = vision.image_size, vision.patches, vision.hidden_size
        self.mixes_frames = files.settings.kind == 'xclip'
        self._files, self._digest = files, files.digest
        self._fingerprints: dict[str, str] = {}
        self._frames, self._rounded = frames, _RoundedCopy()
        with torch.device('meta'):
            self.network = VisionNetwork(files.settings, frames)
        _load(dict(vision_model=self.network), files)
        self.eval()
        self.register_state_dict_post_hook(_without_unchanged)

    @property
    def blocks(self) -> Any:
        return self.network.encoder['layers']

    def train(self, mode: bool = True) -> 'VisionTower':
        """A frame's feature is never random, so that it can be kept."""
        return super().train(False)

    def forward(self, frames: Tensor) -> Tensor:
        """Normalised ``[N * T, 3, H, W]`` frames to ``[N * T, width]``."""
        return self.finish(self._tokens(frames), 0)

    def of_stills(self, frames: Tensor) -> Tensor:
        """The same for ``[N, 3, H, W]`` frames that each stand for a whole clip."""
        return self.finish(self._tokens(frames), 0, [True] * len(frames))

    def in_16_bits(self, frames: Tensor) -> Tensor:
        """The same, with its products in the device's fastest format. Their sums keep float32."""
        dtype, tensors = fastest_format(frames.device), (frames, *self.parameters())
        trains = any(tensor.requires_grad for tensor in tensors)
        if dtype == torch.float32 or trains or is_watched(self) or torch.compiler.is_compiling():
            return self(frames)
        tower = self._rounded.of(self, dtype)
        with torch.autocast(frames.device.type, dtype):
            # Clip by clip, since a product's rounding depends on its number of rows.
            return torch.cat([tower(clip).float() for clip in frames.split(self._frames)])

    def begin(self, frames: Tensor, blocks: int, stills: Sequence[bool] = ()) -> Tensor:
        """The tokens after so many blocks. ``stills`` is as for a block."""
        return _run(self.blocks[:blocks], self._tokens(frames), stills)

    def finish(self, tokens: Tensor, blocks: int, stills: Sequence[bool] = ()) -> Tensor:
        """The features, from what ``begin`` gave."""
        *middle, last = self.blocks[blocks:]
        # Five sixths of the last block's work would go into patches that nothing reads.
        kept = 1 if self.network.head is None and not is_watched(last) else None
        return self.network.pool(last(_run(middle, tokens, stills), stills, kept))

    def tapped(self, frames: Tensor, blocks: Sequence[int]) -> tuple[Tensor, Tensor]:
        """The same features, and some blocks' normalised ``[N * T, blocks, patches, width]``."""
        tokens, patches = self._tokens(frames), []
        for start, end in pairwise([0, *blocks]):
            tokens = _run(self.blocks[start:end], tokens)
            patches.append(layer_norm(tokens[:, -self.patches :], [self.width]))
        features = self.network.pool(_run(self.blocks[blocks[-1] :], tokens))
        return features, torch.stack(patches, dim=1)

    @torch.no_grad()
    def fingerprint(self, layers: nn.Module) -> str:
        """A digest of some of its ``layers``, which is quick enough to take for each batch.

        They are hashed again only once a matrix's product with a fixed vector has changed. Those
        products would not do as the digest, since each copy and machine rounds them differently.
        """
        tensors = dict((*layers.named_parameters(), *layers.named_buffers()))
        products = []
        for tensor in tensors.values():
            rows = (tensor.flatten(1) if tensor.ndim > 1 else tensor.reshape(-1, 1)).float()
            with torch.autocast(rows.device.type, enabled=False):
                products.append(rows @ torch.arange(rows.shape[1], device=rows.device).cos())
        about = __version__, self._digest, str(layers), list(tensors)
        if (probe := digest(about, [torch.cat(products)])) not in self._fingerprints:
            self._fingerprints = {probe: digest(about, tensors.values())}
        return self._fingerprints[probe]

    def _tokens(self, frames: Tensor) -> Tensor:
        if frames.shape[-2:] != (self.size, self.size):
            raise ValueError(f'the encoder takes {self.size} pixels a side, not {frames.shape[-1]}')
        return self.network.tokens(frames)

    def _beside_files(
        self, state: Mapping[str, Tensor], prefix: str
    ) -> Iterator[tuple[str, Tensor]]:
        """Each name of ``state`` that the files have too, with their tensor."""
        self._files.require_digest(self._digest)
        own = (name for name in state if name.startswith(f'{prefix}network.'))
        names = [(name, 'vision_model.' + name.removeprefix(f'{prefix}network.')) for name in own]
        for start in range(0, len(names), _TENSORS_COMPARED_AT_ONCE):
            group = {theirs: ours for ours, theirs in names[start:][:_TENSORS_COMPARED_AT_ONCE]}
            for name, tensor in self._files.tensors(group).items():
                yield group[name], tensor

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        own = self.network.state_dict(prefix=f'{prefix}network.')
        left_out = {name: tensor for name, tensor in own.items() if name not in state_dict}
        for name, published in self._beside_files(left_out, prefix):
            # A tensor that is loaded into itself is not written, so its pages stay the file's.
            state_dict[name] = own[name] if _is_same(own[name], published) else published
        super()._load_from_state_dict(state_dict, prefix, *args)


class _RoundedCopy:
    """A tower whose matrices have 16 bits. Autocast alone would round them again for each clip."""

    def __init__(self) -> None:
        self.kept: tuple[object, nn.Module] | None = None

    def __deepcopy__(self, memo: object) -> '_RoundedCopy':
        return _RoundedCopy()

    def of(self, tower: nn.Module, dtype: torch.dtype) -> nn.Module:
        versions = [(weight.data_ptr(), weight._version) for weight in tower.parameters()]
        if (kept := self.kept) is None or kept[0] != versions:
            layers = (one for one in tower.modules() if isinstance(one, nn.Linear | nn.Conv2d))
            rounded = {
                id(weight): nn.Parameter(weight.to(dtype), requires_grad=False)
                for layer in layers
                for weight in layer.parameters()
            }
            self.kept = kept = versions, deepcopy(tower, rounded)
        return kept[1]


def is_watched(*layers: nn.Module) -> bool:
    """Whether a hook in them, such as a distiller's, would miss the work that a shortcut saves."""
    modules = (module for layer in layers for module in layer.modules())
    return any(module._forward_hooks or module._forward_pre_hooks for module in modules)


def _without_unchanged(tower: Any, state: dict[str, Any], prefix: str, meta: Mapping) -> None:
    """Values are compared, since an edit through ``.data`` leaves no other trace."""
    tower._rounded.kept = None
    for name, published in tower._beside_files(state, prefix):
        if _is_same(state[name], published):
            del state[name]


def _is_same(own: Tensor, published: Tensor) -> bool:
    # NumPy compares several times as fast as PyTorch.
    return own.dtype == published.dtype and np.array_equal(own.detach().cpu().numpy(), published)


def _run(blocks: Sequence[nn.Module], tokens: Tensor, stills: Sequence[bool] = ()) -> Tensor:
    for block in blocks:
        tokens = block(tokens, stills) if any(stills) else block(tokens)
    return tokens


class TextTower:
    """Texts to unit vectors in the shared space, on the CPU. Only learning a name needs it.

    It is no part of a model, so it never trains, and a name's vector is the same in every task.
    """

    def __init__(self, files: EncoderFiles) -> None:
        settings, is_siglip = files.settings, files.settings.kind == 'siglip'
        with torch.device('meta'):
            self._layers: dict[str, Any] = dict(text_model=TextNetwork(settings))
            if not is_siglip:
                for name, side in dict(text=settings.text, visual=settings.vision).items():
                    projection = nn.Linear(side.hidden_size, settings.shared_width, bias=False)
                    self._layers[f'{name}_projection'] = projection
        _load(self._layers, files)
        try:
            self._tokenizer = Tokenizer.from_file(str(files.folder / 'tokenizer.json'))
        except Exception as error:  # It raises no narrower type.
            raise UserError(f'{files.folder}/tokenizer.json is damaged ({error}).') from error
        # SigLIP 2 names its own. The first SigLIP names none, and pads with its end token.
        pad_id = (self._tokenizer.padding or dict(pad_id=1))['pad_id']
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(length := settings.text.max_position_embeddings)
        if is_siglip:
            # It reads its answer at the last position, so it must be padded as in training.
            self._tokenizer.enable_padding(length=length, pad_id=pad_id)

    def __call__(self, texts: Sequence[str]) -> Tensor:
        """``[texts, D]``. Each passes alone, so that its vector depends on no other."""
        network, project = self._layers['text_model'], self._layers.get('text_projection')
        vectors = [network(torch.tensor(self._tokenizer.encode(text).ids)) for text in texts]
        return normalize(torch.stack(list(map(project, vectors)) if project else vectors))

    def as_directions(self, vectors: Tensor) -> Tensor:
        """Rows whose product with a frame's feature is that of ``vectors`` with its projection."""
        projection = self._layers.get('visual_projection')
        return vectors if projection is None else vectors @ projection.weight


def _load(layers: Mapping[str, nn.Module], files: EncoderFiles) -> None:
    """Give layers on the meta device the weights that the files hold under their names, frozen."""
    named = nn.ModuleDict(layers).requires_grad_(False)
    load_weights(named, files.tensors(named.state_dict()), files.folder, assign=True)
