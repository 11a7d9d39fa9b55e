import pytest
import timm
import torch
from safetensors.torch import save_file

from mmcil.errors import UserError
from mmcil.models.backbones.resnet_3d import ResNet3D
from mmcil.models.backbones.resnet_tsm import ResNetTSM
from mmcil.models.backbones.timm_frames import TimmFrames


def saved(folder, name, **options):
    network = timm.create_model(name, zero_init_last=False, **options).eval()
    save_file(network.state_dict(), folder / 'weights.safetensors')
    return network, str(folder / 'weights.safetensors')


def test_an_inflated_resnet_sees_a_still_video_as_the_image_model_sees_its_frame(tmp_path):
    image_model, path = saved(tmp_path, 'resnet18')
    backbone = ResNet3D(18, path, num_segments=17)
    backbone.init_weights()
    backbone.eval()
    assert any(one.ndim == 5 and one.shape[2] == 3 for one in backbone.parameters())
    frames = torch.randn(2, 3, 32, 32)
    # Its eight convolutions over time carry the clip's padding eight frames inwards.
    found = backbone(frames.repeat_interleave(17, dim=0))[8::17]
    torch.testing.assert_close(found, image_model.forward_features(frames), atol=1e-3, rtol=1e-3)


def test_weights_of_another_depth_are_refused(tmp_path):
    with pytest.raises(UserError, match='do not fit'):
        ResNet3D(34, saved(tmp_path, 'resnet18')[1]).init_weights()


@pytest.mark.parametrize('depth', [18, 50])
def test_only_the_last_relu_is_taken_out(depth):
    shape = dict(num_stages=2, strides=(1, 2), dilations=(1, 1), out_indices=(1,))
    plain, signed = (ResNetTSM(depth, last_relu=one, **shape) for one in (True, False))
    signed.load_state_dict(plain.state_dict())
    frames = torch.randn(8, 3, 32, 32)
    assert signed(frames).min() < 0
    assert signed(frames).relu().equal(plain(frames))


def test_a_timm_backbone_reads_its_weights_only_when_a_run_starts_afresh(tmp_path):
    network, path = saved(tmp_path, 'resnet10t')
    backbone = TimmFrames('resnet10t', path).eval()
    backbone.init_weights()
    frames = torch.randn(2, 3, 32, 32)
    assert backbone(frames).equal(network.forward_features(frames).mean(dim=(2, 3)))
    missing = TimmFrames('resnet10t', str(tmp_path / 'gone.pth'))
    with pytest.raises(UserError, match=r'gone\.pth'):
        missing.init_weights()
