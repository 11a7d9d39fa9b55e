"""Random encoders that are small enough to write in a test, and runs on them."""

import torch
import transformers
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors

from mmcil.apis import train
from mmcil.config import load_config

WIDTH, SIZE = 16, 32
WORDS = [
    'a',
    'the',
    'man',
    'dog',
    'car',
    'runs',
    'sits',
    'drives',
    'on',
    'in',
    'red',
    'small',
    'road',
    'park',
    'fast',
]
_LETTERS = 'abcdefghijklmnopqrstuvwxyz0123456789 '


@torch.no_grad()
def _save_lively(model, folder):
    """As they start, the layers would give nearly one feature for every frame."""
    for parameter in model.parameters():
        if parameter.ndim > 1:
            parameter.normal_(std=parameter[0].numel() ** -0.5)
    model.save_pretrained(folder)


def write_encoder(folder, kind='xclip', seed=0, blocks=2):
    layers = dict(hidden_size=WIDTH, intermediate_size=24, num_hidden_layers=blocks)
    layers['num_attention_heads'] = 2
    vision = dict(layers, image_size=SIZE, patch_size=8)
    text = dict(layers, vocab_size=50, max_position_embeddings=32)
    text |= dict(bos_token_id=0, eos_token_id=1, pad_token_id=1)
    shared = {} if kind == 'siglip' else dict(projection_dim=8)
    if kind == 'xclip':
        vision |= dict(mit_hidden_size=8, mit_intermediate_size=8, mit_num_attention_heads=2)
    name = dict(xclip='XCLIPModel', clip='CLIPModel', siglip='SiglipModel')[kind]
    architecture = getattr(transformers, name)
    torch.manual_seed(seed)
    model = architecture(
        architecture.config_class(text_config=text, vision_config=vision, **shared)
    )
    _save_lively(model, folder)

    words = {one: number for number, one in enumerate(['<s>', '</s>', '?', *_LETTERS])}
    tokenizer = Tokenizer(models.WordLevel(words, '?'))
    tokenizer.pre_tokenizer = pre_tokenizers.FixedLength(1)
    tokenizer.post_processor = processors.TemplateProcessing(
        '<s> $A </s>', special_tokens=[('<s>', 0), ('</s>', 1)]
    )
    tokenizer.save(str(folder / 'tokenizer.json'))
    return folder


def write_writer(folder, seed=0):
    """A SmolVLM2 whose every token is a word or a mark."""
    layers = dict(hidden_size=WIDTH, intermediate_size=24, num_hidden_layers=1)
    layers['num_attention_heads'] = 2
    pieces = ['?', *'.,;:', *(f' {one}' for word in WORDS for one in (word, word.title()))]
    config = transformers.SmolVLMConfig(
        text_config=dict(layers, vocab_size=len(pieces), num_key_value_heads=1),
        vision_config=dict(layers, image_size=SIZE, patch_size=8),
        scale_factor=2,
        image_token_id=0,
        pad_token_id=0,
    )
    torch.manual_seed(seed)
    model = transformers.SmolVLMForConditionalGeneration(config)
    _save_lively(model, folder)

    tokenizer = Tokenizer(models.WordLevel({one: n for n, one in enumerate(pieces)}, '?'))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(r' ?\w+|\W'), 'isolated')
    tokenizer.decoder = decoders.Fuse()
    tokenizer.save(str(folder / 'tokenizer.json'))
    return folder


def captions_starter(encoder, options=None):
    """`starter/captions` on a tiny encoder, and on a tiny writer beside it."""
    if not (writer := encoder.with_name(f'{encoder.name}_writer')).exists():
        write_writer(writer)
    tiny = {'extractors.xclip8.source': str(encoder), 'model.feature_dims': [WIDTH]}
    tiny['model.writer.source'] = str(writer)
    return load_config(load_config('starter/captions', tiny), options)


def on_encoder(name, encoder, options=None):
    """A shipped config of the real X-CLIP, on a tiny one."""
    cfg = load_config(name)
    backbone = cfg.model.backbone
    backbone.source = str(encoder)
    if backbone.get('adapter'):
        backbone.adapter = dict(blocks=[1])
    if backbone.get('trained_blocks'):
        backbone.trained_blocks = min(backbone.trained_blocks, 2)
    if backbone.get('cache_folder'):
        backbone.cache_folder = str(encoder.with_name(f'{encoder.name}_activations'))
    if 'pod' in cfg.get('distillers', ()):
        cfg.distillers.pod.stages = ['backbone.tower.network.encoder.layers.0']
    for split in ('train', 'val', 'test'):
        for step in cfg[f'{split}_dataloader'].dataset.pipeline:
            step.update(dict(crop_size=SIZE) if 'crop_size' in step else {})
    cfg.test_dataloader.num_workers = 0
    return load_config(cfg, options)


def train_actions(encoder, data_root, work_dir, options=None, **flags):
    cfg = on_encoder('starter/actions', encoder, options)
    return train(cfg, data_root=data_root, work_dir=work_dir, **flags)
