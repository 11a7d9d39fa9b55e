import pytest
import torch
from torch.nn.functional import cosine_similarity

from mmcil.frozen.solve import Moments, Videos
from mmcil.models import VideoTextEncoder, WhitenedMeansHead
from mmcil.models.encoders.motion import HISTOGRAM_CHANNELS, motion_histograms
from tests.models.test_frozen import grown, kept
from tests.support.encoders import SIZE, WIDTH


def blob(start, step, begins=0, frames=8):
    """A bright spot that takes four steps."""
    times = (torch.arange(frames) - begins).clamp(0, 4)[:, None, None]
    rows, columns = torch.meshgrid(torch.arange(112), torch.arange(112), indexing='ij')
    gaps = (columns - start[0] - step[0] * times) ** 2 + (rows - start[1] - step[1] * times) ** 2
    return (2 * (-gaps / 100).exp())[None, :, None].expand(-1, -1, 3, -1, -1)


def test_a_motion_is_known_by_its_direction_wherever_and_whenever_it_happens():
    right = motion_histograms(blob((30, 30), (4, 0), begins=1))

    def likeness(*arguments):
        return cosine_similarity(right, motion_histograms(blob(*arguments))).item()

    assert likeness((65, 80), (4, 0), 2) > 0.99
    assert max(likeness((46, 30), (-4, 0), 1), likeness((38, 22), (0, 4), 1)) < 0.9


def test_a_still_has_no_motion_and_a_faint_flicker_little():
    still = torch.randn(1, 1, 3, 112, 112).expand(-1, 8, -1, -1, -1)
    assert not motion_histograms(still).any()
    flicker = motion_histograms(still + 1e-4 * torch.randn_like(still))
    assert flicker.norm() < 0.2 * motion_histograms(blob((30, 30), (4, 0))).norm()


def test_the_encoder_puts_each_clips_own_motion_last(encoder):
    plain, both = (VideoTextEncoder(str(encoder), trend=2, motion=one) for one in (False, True))
    clips = torch.randn(2, 8, 3, SIZE, SIZE)
    looks, moves = both(clips.flatten(0, 1)).split([2 * WIDTH, HISTOGRAM_CHANNELS], dim=1)
    torch.testing.assert_close(looks, plain(clips.flatten(0, 1)))
    torch.testing.assert_close(moves[8:], motion_histograms(clips[1:]).expand(8, -1))


def two_streams(telling):
    """Only some of the 6 + 20 channels tell the three classes apart."""
    labels, features = torch.arange(90) % 3, torch.randn(90, 26)
    features[:, telling] += 1.2 * torch.eye(3)[labels] + 5
    return features.half().float(), labels


@pytest.mark.parametrize(
    ('telling', 'weights'), [(slice(3), {0, 0.15}), (slice(-3, None), {1, 2, 4})]
)
def test_the_data_weigh_the_motion(telling, weights):
    head = grown(WhitenedMeansHead(26, motion_channels=20), 3)
    chosen = head.fit(kept(*two_streams(telling)))
    assert chosen['motion_weight'] == pytest.approx(head.motion_weight.item())
    assert chosen['motion_weight'] in weights


@pytest.mark.parametrize('cut', [0, 60])
def test_two_streams_score_as_two_heads_do_however_much_is_summed_up(cut):
    features, labels = two_streams(slice(4, 7))
    head = grown(WhitenedMeansHead(26, motion_channels=20), 3)
    sums = Moments.of(kept(features[:cut], labels[:cut]), 3, head.expand) if cut else None
    summary = Videos(kept(features[cut:], labels[cut:]), sums, 3, head.expand, 20).summary()
    settings = dict(shrinkage=0.7, centring=0.5, motion_shrinkage=0.1, motion_weight=2)
    head.solve(summary, **settings)

    def alone(own, **settings):
        single = grown(WhitenedMeansHead(own.shape[1]), 3)
        single.solve(Videos(kept(own, labels), None, 3, single.expand).summary(), **settings)
        return single.evidence(own)

    expected = alone(features[:, :6], shrinkage=0.7, centring=0.5)
    expected += 2 * alone(features[:, 6:], shrinkage=0.1, centring=1)
    torch.testing.assert_close(head.evidence(features), expected, atol=1e-3, rtol=0)
    torch.testing.assert_close(
        head._trial(summary, features)(settings), expected, atol=1e-3, rtol=0
    )


def test_a_weight_without_motion_is_refused():
    with pytest.raises(ValueError, match='needs an encoder with `motion=True`'):
        WhitenedMeansHead(8, motion_weight=1)
