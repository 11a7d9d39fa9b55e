import hashlib
import json
import os
import shutil
import time
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import huggingface_hub as hub
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from torch.nn.functional import normalize

from mmcil.engine.config_check import resolve_config
from mmcil.errors import UserError
from mmcil.models import VideoTextEncoder
from mmcil.models.encoders.files import EncoderFiles
from mmcil.models.encoders.towers import TextTower, VisionTower
from mmcil.models.encoders.video_text import ActivationCache, as_words
from tests.support.encoders import SIZE, WIDTH, on_encoder, train_actions, write_encoder
from tests.support.runs import checkpoint


@pytest.mark.parametrize('kind', ['xclip', 'clip', 'siglip'])
def test_both_sides_give_what_transformers_gives(kind, tmp_path):
    write_encoder(tmp_path, kind)
    # Biases start at 0 and norms at 1, where mixing two up would not show.
    weights = load_file(tmp_path / 'model.safetensors')
    shaken = {name: own + 0.2 * torch.randn_like(own) for name, own in weights.items()}
    save_file(shaken, tmp_path / 'model.safetensors', dict(format='pt'))
    files = EncoderFiles.find(str(tmp_path))
    reference, frames = (
        transformers.AutoModel.from_pretrained(tmp_path),
        torch.randn(8, 3, SIZE, SIZE),
    )
    tower = VisionTower(files, 8)
    features = tower(frames)
    torch.testing.assert_close(features, reference.vision_model(frames).pooler_output)
    torch.testing.assert_close(tower.tapped(frames, [1])[0], features)

    ids = Tokenizer.from_file(str(tmp_path / 'tokenizer.json')).encode('sit up').ids
    ids += [1] * (32 - len(ids)) * (kind == 'siglip')
    text = reference.get_text_features(torch.tensor([ids])).pooler_output
    torch.testing.assert_close(TextTower(files)(['sit up']), normalize(text))


def test_a_names_direction_scores_a_feature_as_the_shared_space_does(encoder):
    backbone = VideoTextEncoder(str(encoder), trend=2, prompts=['a {}'])
    features = backbone(torch.randn(8, 3, SIZE, SIZE)).mean(dim=0)
    texts = TextTower(backbone.files)(['a sit up', 'a run'])
    projection = load_file(encoder / 'model.safetensors')['visual_projection.weight']
    expected = texts @ projection @ features[:WIDTH]
    torch.testing.assert_close(backbone.directions_of(['SitUp', 'run']) @ features, expected)


@pytest.mark.parametrize('name', ['ApplyEyeMakeup', 'apply_eye_makeup', ' Apply  EYE makeup'])
def test_a_name_is_read_as_words(name):
    assert as_words(name) == 'apply eye makeup'


def test_a_state_holds_the_digest_and_the_adapter_alone(encoder, tmp_path):
    adapter = dict(blocks=[1])
    state = VideoTextEncoder(str(encoder), adapter=adapter).state_dict()
    assert set(state) == {'digest', 'adapter.channel_logits', 'adapter.log_gains', 'adapter.times'}
    VideoTextEncoder(
        str(shutil.copytree(encoder, tmp_path / 'moved')), adapter=adapter
    ).load_state_dict(state)
    other = VideoTextEncoder(str(write_encoder(tmp_path / 'other', seed=1)), adapter=adapter)
    with pytest.raises(UserError, match='is not the one that the run was trained with'):
        other.load_state_dict(state)


def test_the_adapter_sees_motion_and_nothing_else(encoder):
    backbone = VideoTextEncoder(str(encoder), adapter=dict(blocks=[1, 2]))
    one, other = torch.randn(2, 1, 3, SIZE, SIZE).expand(2, 8, 3, SIZE, SIZE)
    moving = torch.cat([one[:4], other[4:]])
    still, also_still, moved = (backbone(clip)[:, WIDTH:] for clip in (one, other, moving))
    torch.testing.assert_close(still, also_still, atol=1e-3, rtol=0)
    assert moved[:, ::2].mean(dim=1).argmax() == 4
    assert moved[4, ::2].mean() > 2


def test_the_cache_encodes_a_clip_once_while_it_has_room():
    seen = []

    def encode(clip):
        seen.append(int(clip[0]))
        return (2 * clip,)

    cache, clips = ActivationCache(max_bytes=16), torch.tensor([[1.0, 5], [2, 5], [3, 5]])
    for _ in range(2):
        assert cache(encode, clips, 'weights')[0].tolist() == [2, 10, 4, 10, 6, 10]
    assert seen == [1, 2, 3, 3]


def drop_a_tensor(folder):
    weights = load_file(folder / 'model.safetensors')
    del weights['visual_projection.weight']
    save_file(weights, folder / 'model.safetensors')


def change_settings(**changes):
    def change(folder):
        path = folder / 'config.json'
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    return change


@pytest.mark.parametrize(
    ('damage', 'message'),
    [
        (lambda folder: (folder / 'tokenizer.json').unlink(), 'lacks tokenizer.json'),
        (lambda folder: (folder / 'model.safetensors').write_text('x'), 'does not load'),
        (lambda folder: (folder / 'config.json').write_text('[]'), 'does not load'),
        (drop_a_tensor, r'1 missing \(visual_projection.weight'),
        (change_settings(model_type='bert'), "a 'bert' model. mmcil reads xclip, clip, siglip"),
        (change_settings(projection_dim=4), 'of the wrong shape'),
        (change_settings(vision_config=dict(hidden_act='os.system')), '`hidden_act` must be'),
        (change_settings(vision_config=dict(patch_size=0)), '`patch_size` must be a whole number'),
        (shutil.rmtree, 'is not a folder here'),
    ],
)
def test_what_is_wrong_with_an_encoder_is_named(damage, message, encoder, tmp_path):
    damage(folder := shutil.copytree(encoder, tmp_path / 'encoder'))
    with pytest.raises(UserError, match=message):
        VideoTextEncoder(str(folder)).directions_of(['wave'])


@pytest.mark.parametrize('kind', ['xclip', 'clip', 'siglip'])
def test_what_the_settings_leave_out_is_as_in_transformers(kind, tmp_path):
    (tmp_path / 'config.json').write_text(json.dumps(dict(model_type=kind)))
    settings = EncoderFiles('any', tmp_path).settings
    reference = transformers.AutoConfig.from_pretrained(tmp_path)
    for own, theirs in (
        (settings.vision, reference.vision_config),
        (settings.text, reference.text_config),
    ):
        names = [name for name in vars(own) if hasattr(theirs, name)]
        assert len(names) == 8
        assert [getattr(own, name) for name in names] == [getattr(theirs, name) for name in names]


def test_weights_of_half_precision_run_in_full_and_are_not_saved(encoder, tmp_path):
    path = shutil.copytree(encoder, tmp_path / 'encoder') / 'model.safetensors'
    save_file({name: own.bfloat16() for name, own in load_file(path).items()}, path)
    backbone = VideoTextEncoder(str(path.parent))
    assert backbone(torch.randn(8, 3, SIZE, SIZE)).dtype == torch.float32
    assert set(backbone.state_dict()) == {'digest'}


def test_large_files_are_hashed_once_and_again_after_any_change(encoder, tmp_path, monkeypatch):
    monkeypatch.setenv('XDG_CACHE_HOME', str(tmp_path / 'cache'))
    folder = shutil.copytree(encoder, tmp_path / 'encoder')
    paths = [folder / name for name in ('config.json', 'model.safetensors', 'tokenizer.json')]
    files, text, status = EncoderFiles.find(str(folder)), paths[2].read_text(), paths[2].stat()
    for blank in ' \n':
        paths[2].write_text(text + blank * 10**7)
        os.utime(paths[2], ns=(status.st_atime_ns, status.st_mtime_ns))
        expected = hashlib.sha256(b''.join(path.read_bytes() for path in paths)).hexdigest()
        assert files.digest == expected

    (note,) = (tmp_path / 'cache/mmcil/digests').iterdir()
    note.write_text(note.read_text().replace(expected, '0' * 64))
    assert files.digest == '0' * 64
    note.write_bytes(b'\xff')
    assert files.digest == expected


def test_files_that_change_under_a_model_stop_it_from_being_saved(encoder, tmp_path):
    backbone = VideoTextEncoder(str(folder := shutil.copytree(encoder, tmp_path / 'encoder')))
    change_settings(projection_dim=4)(folder)
    with pytest.raises(UserError, match='is not the one that the run was trained with'):
        backbone.state_dict()


def test_another_source_brings_its_width_mean_and_deviation(data_root, tmp_path):
    siglip = write_encoder(tmp_path / 'siglip', 'siglip')
    train_actions(siglip, data_root, tmp_path / 'run')
    model = checkpoint(tmp_path / 'run', 0)['config']['model']
    assert model['cls_head']['in_channels'] == 2 * WIDTH + 600
    assert model['cls_head']['motion_channels'] == 600
    assert model['data_preprocessor']['mean'] == model['data_preprocessor']['std'] == [127.5] * 3


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        ({'model.cls_head.in_channels': WIDTH}, f'in_channels` is {WIDTH}'),
        ({'model.data_preprocessor.mean': [1, 2, 3]}, 'other pixel values'),
        ({'model.data_preprocessor.std': [1, 2, 3]}, 'other pixel values'),
    ],
)
def test_typed_values_that_contradict_the_encoder_are_refused(
    options, message, encoder, data_root, tmp_path
):
    with pytest.raises(UserError, match=message):
        train_actions(encoder, data_root, tmp_path, options)


@pytest.mark.parametrize('typed', [None, 24])
def test_a_timm_backbone_gives_its_own_unless_the_width_is_typed(typed, encoder, data_root):
    backbone = dict(_delete_=True, type='mmcil.TimmFrames', model='vit_tiny_patch16_224')
    options = {
        'model.backbone': dict(backbone, embed_dim=12, depth=1, trend=1),
        'model.cls_head.in_channels': typed,
    }
    cfg = on_encoder(
        'starter/actions', encoder, options | dict(work_dir='run', data_root=str(data_root))
    )
    model = resolve_config(cfg).model
    assert model.cls_head.in_channels == 24
    assert model.data_preprocessor.get('mean') == (None if typed else [127.5] * 3)


def test_siglip_pads_with_its_tokenizers_own_id(tmp_path):
    write_encoder(tmp_path, 'siglip')
    tokenizer = Tokenizer.from_file(str(tmp_path / 'tokenizer.json'))
    tokenizer.enable_padding(length=32, pad_id=2)
    tokenizer.save(str(tmp_path / 'tokenizer.json'))
    ids = torch.tensor([tokenizer.encode('sit').ids])
    text = transformers.AutoModel.from_pretrained(tmp_path).get_text_features(ids).pooler_output
    torch.testing.assert_close(
        TextTower(EncoderFiles.find(str(tmp_path)))(['sit']), normalize(text)
    )


@pytest.mark.parametrize(
    ('status', 'code', 'message'),
    [
        (404, 'EntryNotFound', 'lacks one of config.json, model.safetensors'),
        (404, 'RevisionNotFound', 'no such revision'),
        (401, 'GatedRepo', 'is gated.*HF_TOKEN'),
        (429, '', 'too many requests'),
        (401, 'RepoNotFound', 'Check the name'),
        (200, '', 'Cannot write to .*Set HF_HOME'),
    ],
)
def test_what_the_hub_refuses_is_named_with_its_cure(status, code, message, tmp_path, monkeypatch):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(status)
            headers = {'X-Error-Code': code, 'X-Repo-Commit': 40 * 'a', 'ETag': '"b"'}
            for name, value in (headers | {'Content-Length': '0'}).items():
                self.send_header(name, value)
            self.end_headers()

    (tmp_path / 'file').touch()
    cache = tmp_path / ('file/cache' if status == 200 else 'cache')
    monkeypatch.setattr(time, 'sleep', lambda _: None)
    with HTTPServer(('127.0.0.1', 0), Hub) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        own = dict(endpoint=f'http://127.0.0.1:{server.server_port}', cache_dir=cache, token=False)
        monkeypatch.setattr(hub, 'hf_hub_download', partial(hub.hf_hub_download, **own))
        with pytest.raises(UserError, match=message):
            EncoderFiles.find('someone/encoder')
        server.shutdown()


def test_16_bits_give_nearly_the_same_in_any_batch_and_follow_the_weights(encoder, monkeypatch):
    monkeypatch.setattr('mmcil.runtime.devices.cpu_has_bfloat16', lambda: True)
    exact, fast = (VideoTextEncoder(str(encoder), amp=amp) for amp in (False, True))
    frames = torch.randn(24, 3, SIZE, SIZE)

    def error():
        return ((fast(frames) - exact(frames)).norm() / exact(frames).norm()).item()

    assert 1e-4 < error() < 0.03
    assert fast(frames)[8:16].equal(fast(frames[8:16]))
    assert list(fast.state_dict()) == ['digest']
    assert 1e-4 < error() < 0.03
    for backbone in (exact, fast):
        backbone.tower.blocks[0].mlp.fc1.weight.mul_(-1)
    assert 1e-4 < error() < 0.03
    for backbone in (exact, fast):
        backbone.tower.blocks[1].mlp.fc1.requires_grad_(True)
    assert error() == 0
