"""The vision and text sides of X-CLIP, CLIP and SigLIP, behind one interface."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, normalize

from mmcil.errors import UserError, some
from mmcil.models.encoders.files import EncoderFiles

# Red, green and blue from 0 to 1, as each kind was trained.
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_OPENAI = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
_KINDS = dict(
    xclip=('XCLIPModel', _IMAGENET),
    clip=('CLIPModel', _OPENAI),
    siglip=('SiglipModel', ((0.5,) * 3, (0.5,) * 3)),
)


class VisionTower(nn.Module):
    """Frames to tokens, through ``blocks``, to a feature for each frame. Its weights are fixed.

    Args:
        files: The encoder's.
        frames: The frames of a clip. X-CLIP's blocks pass messages between them.

    Attributes:
        size: The pixels a side that it was trained on.
        patches: Those of a frame of that size.
        width: The channels of a token, and of a feature.
        mean: Of the red, green and blue values that it was trained on, from 0 to 255.
        std: Likewise.
        projection: From a feature to the space that texts share.
    """

    def __init__(self, files: EncoderFiles, frames: int) -> None:
        super().__init__()
        model = _load(files)
        self.kind, self.frames = model.config.model_type, frames
        self.mean, self.std = ([255 * one for one in side] for side in _KINDS[self.kind][1])
        self.size: int = model.config.vision_config.image_size
        self.patches: int = (self.size // model.config.vision_config.patch_size) ** 2
        self.width: int = model.config.vision_config.hidden_size
        self.network = model.vision_model
        self.projection = getattr(model, 'visual_projection', nn.Identity())
        if self.mixes_frames:
            for block in self.blocks:
                block.num_frames = frames
        self.requires_grad_(False).eval()

    @property
    def blocks(self) -> Any:
        return self.network.encoder.layers

    @property
    def mixes_frames(self) -> bool:
        return self.kind == 'xclip'

    def train(self, mode: bool = True) -> 'VisionTower':
        return super().train(False)

    def forward(self, frames: Tensor) -> Tensor:
        """Normalised ``[N * T, 3, H, W]`` frames to ``[N * T, width]``."""
        return self.pool(self.run(self.blocks, self.tokens(frames)))

    def tapped(self, frames: Tensor, blocks: Sequence[int]) -> tuple[Tensor, Tensor]:
        """The same features, and some blocks' normalised ``[N * T, blocks, patches, width]``."""
        tokens, patches = self.tokens(frames), []
        for start, end in pairwise([0, *blocks]):
            tokens = self.run(self.blocks[start:end], tokens)
            patches.append(layer_norm(tokens[:, -self.patches :], [self.width]))
        return self.pool(self.run(self.blocks[blocks[-1] :], tokens)), torch.stack(patches, dim=1)

    def tokens(self, frames: Tensor) -> Tensor:
        """What the first block takes, ``[N * T, tokens, width]``."""
        if frames.shape[-2:] != (self.size, self.size):
            raise ValueError(f'the encoder takes {self.size} pixels a side, not {frames.shape[-1]}')
        tokens = self.network.embeddings(frames)
        if self.kind == 'siglip':
            return tokens
        # CLIP's weights are published under this spelling.
        norm = 'pre_layrnorm' if self.kind == 'clip' else 'pre_layernorm'
        return getattr(self.network, norm)(tokens)

    @staticmethod
    def run(blocks: Sequence[nn.Module], tokens: Tensor) -> Tensor:
        for block in blocks:
            tokens = block(tokens, None)
        return tokens

    def pool(self, tokens: Tensor) -> Tensor:
        if self.kind == 'siglip':
            return self.network.head(self.network.post_layernorm(tokens))
        return self.network.post_layernorm(tokens[:, 0])


class TextTower:
    """Texts to unit vectors in the shared space, on the CPU. Only learning a name needs it."""

    def __init__(self, files: EncoderFiles) -> None:
        from tokenizers import Tokenizer

        model = _load(files)
        self._network = model.text_model
        self._projection = getattr(model, 'text_projection', nn.Identity())
        try:
            self._tokenizer = Tokenizer.from_file(str(files.folder / 'tokenizer.json'))
        except Exception as error:  # It raises no narrower type.
            raise UserError(f'{files.folder}/tokenizer.json is damaged ({error}).') from error
        length = model.config.text_config.max_position_embeddings
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(length)
        if model.config.model_type == 'siglip':
            # It reads its answer at the last position, so it must be padded as in training.
            self._tokenizer.enable_padding(length=length, pad_id=1)

    @torch.no_grad()
    def __call__(self, texts: Sequence[str]) -> Tensor:
        """``[texts, D]``. Each passes alone, so that its vector depends on no other."""
        ids = (torch.tensor([self._tokenizer.encode(text).ids]) for text in texts)
        pooled = [self._network(input_ids=one).pooler_output for one in ids]
        return normalize(torch.cat(list(map(self._projection, pooled))))


def _load(files: EncoderFiles) -> Any:
    """Only our own choice of class is built, whatever code the settings may name."""
    # Imported on use, since that takes seconds.
    import transformers

    try:
        text = (files.folder / 'config.json').read_bytes()
        settings = json.loads(text, object_hook=_without_code)
        if (kind := settings['model_type']) not in _KINDS:
            raise UserError(f'{files.source} is a {kind!r} model. mmcil reads {some(_KINDS)}.')
        architecture = getattr(transformers, _KINDS[kind][0])
        # It draws random weights before it loads the real ones.
        with torch.random.fork_rng(devices=[]), _quiet(transformers.logging):
            model, faults = architecture.from_pretrained(
                files.folder,
                config=architecture.config_class.from_dict(settings),
                attn_implementation='sdpa',
                dtype=torch.float32,
                use_safetensors=True,
                output_loading_info=True,
            )
    except UserError:
        raise
    except Exception as error:  # Damage surfaces as almost any type of error.
        reason = ' '.join(str(error).split())[:300]
        raise UserError(
            f'The encoder in {files.folder} does not load ({type(error).__name__}: {reason}).'
        ) from error
    if missing := sorted(faults['missing_keys']):
        raise UserError(f'The weights in {files.folder} lack {some(missing, 3)}.')
    return model


@contextmanager
def _quiet(logging: Any) -> Iterator[None]:
    """What matters of its remarks on loading is raised here as an error."""
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


def _without_code(settings: dict[str, Any]) -> dict[str, Any]:
    """Some settings make ``transformers`` fetch kernels, or read other files."""
    refused = ('implementation', 'auto_map', 'quantization', 'transformers_weights')
    return {
        key: value
        for key, value in settings.items()
        if not key.startswith('_') and not any(word in key for word in refused)
    }
