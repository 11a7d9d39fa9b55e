import pytest
import torch

from mmcil.errors import UserError
from mmcil.memory import FrameCondenser, FrozenRecognizer, SourceClip
from mmcil.memory.condensers.batching import Batching
from mmcil.runtime.precision import Precision
from tests.support.models import random_clips, tiny_model


@pytest.mark.parametrize(('count', 'sizes'), [(25, [7, 7, 7, 4]), (9, [5, 4]), (8, [8]), (0, [])])
def test_clips_are_split_evenly(count, sizes):
    found = []
    Batching(8).run(lambda batch: found.append(len(batch)), range(count), undo=found.clear)
    assert found == sizes


@pytest.mark.parametrize('prompt', ['instance', 'class'])
def test_a_batch_that_does_not_fit_is_halved_and_gives_the_same(prompt, monkeypatch, capsys):
    model, features = FrozenRecognizer(tiny_model(2), Precision()), FrozenRecognizer.features
    clips = random_clips(5).float()
    sources = [SourceClip('', torch.tensor(row % 2), one, one) for row, one in enumerate(clips)]

    def condense(room):
        def limited(self, given, length=None):
            if given.requires_grad and len(given) > room:
                raise torch.OutOfMemoryError
            return features(self, given, length)

        monkeypatch.setattr(FrozenRecognizer, 'features', limited)
        found = FrameCondenser(prompt, iters=2, batch_size=5).condense(sources, model)
        return torch.stack([one.frames for one in found])

    assert (condense(4) - condense(10)).abs().mean() < 1e-3
    assert 'so condensing takes 2' in capsys.readouterr().out
    with pytest.raises(UserError, match='one clip does not fit'):
        condense(1)
