import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize, one_hot

from mmcil.datasets.prepare.split import source_of
from mmcil.frozen.bank import Bank
from mmcil.frozen.calibration import Calibration, calibrated_scale, likeliest_scale
from mmcil.frozen.nonsense import NonsenseCheck
from mmcil.frozen.solve import Moments, Videos, choose
from mmcil.models import RidgeHead, WhitenedMeansHead
from mmcil.runtime.draws import draw


def grown(head, classes):
    head.fc_cls.append(torch.zeros(classes, head.fc_cls.weight.shape[1]))
    head.num_classes = classes
    return head.eval()


def kept(features, labels, keys=None):
    keys = keys or [f'{row}.mp4' for row in range(len(labels))]
    videos = [f'{draw(key):032x}' for key in keys]
    return Bank.empty().join(Bank(videos, list(map(source_of, keys)), labels, features.half()))


def summary_of(head, bank, sums=None):
    return Videos(bank, sums, head.num_classes, head.expand).summary()


@given(st.integers(0, 30), st.sampled_from([0.05, 0.5, 1]), st.sampled_from([4, 50]))
def test_whitened_means_are_those_of_a_plain_version_however_much_is_summed_up(
    cut, shrinkage, width
):
    torch.manual_seed(cut)
    labels = torch.randperm(30) % 3
    features = (
        (torch.randn(30, width) @ torch.randn(width, width) + labels[:, None] + 10).half().float()
    )
    head = grown(WhitenedMeansHead(width), 3)
    sums = Moments.of(kept(features[:cut], labels[:cut]), 3, head.expand) if cut else None
    summary = summary_of(head, kept(features[cut:], labels[cut:]), sums)
    head.solve(summary, shrinkage=shrinkage, centring=1)

    classes = [features[labels == label].double() for label in range(3)]
    pooled = sum(one.T.cov() for one in classes) / 3
    shrunk = (1 - shrinkage) * pooled + shrinkage * pooled.diag().mean() * torch.eye(width)
    means = torch.stack([one.mean(dim=0) for one in classes])
    root = torch.linalg.cholesky(shrunk.inverse())
    white, directions = (normalize((one - means.mean(dim=0)) @ root) for one in (features, means))
    expected = (white @ directions.T).float()
    torch.testing.assert_close(head.evidence(features), expected, atol=1e-3, rtol=0)
    in_validation = head._trial(summary, features)(dict(shrinkage=shrinkage, centring=1))
    torch.testing.assert_close(in_validation, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize('width', [4, 50])
def test_leaving_videos_out_equals_never_having_had_them(width):
    bank = kept(torch.randn(30, width) + 5, torch.arange(30) % 3)
    left_out = [row for row in range(30) if bank.labels[row] == 0 or row % 4 == 0]
    found = Videos(bank, None, 3, torch.nn.Identity()).summary(left_out)

    rest = bank.without({bank.videos[row] for row in left_out})
    classes = [rest.features[rest.labels == label].double() for label in (1, 2)]
    scatter = sum((len(rows) - 1) * rows.T.cov() for rows in classes)
    covariance = found.axes.T * found.variances @ found.axes
    torch.testing.assert_close(covariance, (scatter / (len(rest) - 2)).float(), atol=1e-4, rtol=0)
    assert found.counts.tolist() == [0, *map(len, classes)]
    assert not found.means[0].any()


def test_few_videos_give_a_small_head():
    head = grown(WhitenedMeansHead(1536), 3)
    head.fit(bank := kept(torch.randn(65, 1536), torch.arange(65) % 3))
    assert sum(tensor.nbytes for tensor in head.state_dict().values()) < 2.5 * bank.features.nbytes


@pytest.mark.parametrize('people', [2, 3, 5])
@pytest.mark.parametrize('is_named', [True, False])
def test_a_person_who_acts_every_class_is_held_out_of_all_at_once(people, is_named):
    labels, actors, _ = torch.cartesian_prod(*map(torch.arange, (8, people, 3))).T
    features = torch.randn(8, 64)[labels] + 2 * torch.randn(people, 64)[actors]
    features += 0.2 * torch.randn_like(features)
    keys = [
        f'v_act{label}_g0{actor}_c{row:02}.avi' if is_named else f'{row}.mp4'
        for row, (label, actor) in enumerate(zip(labels.tolist(), actors.tolist(), strict=True))
    ]
    bank, head = kept(features, labels, keys), grown(WhitenedMeansHead(64), 8)
    actor_of = {
        f'{draw(key):032x}': actor for key, actor in zip(keys, actors.tolist(), strict=True)
    }
    pairs = set(
        zip(map(actor_of.get, bank.videos), bank.folds(torch.zeros(8)).tolist(), strict=True)
    )
    assert len(pairs) == len({fold for _, fold in pairs}) == people
    assert head.fit(bank)['cross_validated'] > 80


def test_lookalikes_share_a_fold_however_few_pairs_are_held_at_once(monkeypatch):
    sources = torch.arange(120) % 40
    bank = Bank(
        [f'{row:03}' for row in range(120)],
        [''] * 120,
        sources % 2,
        (torch.randn(40, 64)[sources] + 0.1 * torch.randn(120, 64)).half(),
    )
    expected = sources // 2 % 5
    assert bank.folds(torch.zeros(2)).equal(expected)
    monkeypatch.setattr('mmcil.frozen.bank._PAIRS_AT_ONCE', 100)
    assert bank.folds(torch.zeros(2)).equal(expected)


@pytest.mark.parametrize('random_features', [0, 20])
def test_ridge_solves_the_normal_equations(random_features):
    labels = torch.arange(60) % 3
    features = (torch.randn(60, 5) + labels[:, None]).half().float()
    head = grown(RidgeHead(5, random_features), 3)
    inputs = head.expand(features)
    head.solve(summary_of(head, kept(features, labels)), shrinkage=0.2)

    inputs = (inputs - inputs.mean(dim=0)).double()
    means = one_hot(labels).double().T @ inputs / 20
    within = (inputs - means[labels]).T @ (inputs - means[labels]) / 57
    second_moment = within + means.T @ means / 3
    penalty = 0.2 / 0.8 * within.diag().mean() * torch.eye(len(within))
    weights = torch.linalg.solve(second_moment + penalty, inputs.T @ one_hot(labels).double() / 60)
    torch.testing.assert_close(
        head.evidence(features), (inputs @ weights).float(), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize('kind', [WhitenedMeansHead, RidgeHead])
def test_a_small_class_is_not_drowned_by_a_large_one(kind):
    centres, labels = torch.tensor([[1.0, 0], [-1, 0]]), (torch.arange(520) < 20).long()
    head = grown(kind(2), 2)
    head.fit(kept(centres[labels] + torch.randn(520, 2), labels))
    # At best, 84% of each class is right.
    for label in (0, 1):
        answers = head.classify(centres[label] + torch.randn(2000, 2)).argmax(dim=1)
        assert (answers == label).float().mean() > 0.72


@pytest.mark.parametrize('kind', [WhitenedMeansHead, RidgeHead])
def test_whitening_is_chosen_where_noise_has_strong_directions(kind):
    labels = torch.arange(300) % 6
    noise = torch.randn(300, 12) * torch.tensor([0.1] * 10 + [30, 30])
    features = 0.3 * one_hot(labels, 12) + noise
    found = grown(kind(12), 6).fit(kept(features, labels))
    assert found['shrinkage'] <= 0.05


def test_clips_of_one_source_do_not_validate_each_other():
    sources = torch.arange(240) // 4
    features = torch.randn(60, 64)[sources] + 0.1 * torch.randn(240, 64)
    named = [f'v_x_g{source:02}_c0{row % 4}.avi' for row, source in enumerate(sources.tolist())]
    # The labels have nothing to do with the features, so an honest estimate is near a third.
    for keys in (named, None):
        head = grown(WhitenedMeansHead(64), 3)
        assert head.fit(kept(features, sources % 3, keys))['cross_validated'] < 55
    some, others = kept(features, sources % 3, named).split(per_class=10)
    assert some.labels.bincount().tolist() == [8, 8, 8]
    assert not set(some.sources) & set(others.sources)


def test_settings_are_not_chosen_for_silencing_a_class_that_cannot_be_validated():
    labels = torch.arange(200) % 2
    default = torch.cat([one_hot(labels) + torch.randn(200, 2), torch.ones(200, 1)], dim=1)
    silencing, sharper = default - torch.tensor([0, 0, 9]), default + one_hot(labels, 3)
    evidence = [default, silencing, sharper].__getitem__
    assert choose(range(2), evidence, labels) == 0
    assert choose(range(3), evidence, labels) == 2


def test_clips_take_over_from_a_misleading_name():
    axes, answers = torch.eye(4), []
    for clips in (0, 1, 100):
        head = grown(WhitenedMeansHead(4, names=True, name_worth=4, shrinkage=1), 2)
        head.names.append(axes[:2])
        labels = torch.arange(2 * clips) % 2
        head.fit(kept(axes[1 - labels], labels))
        answers.append(head.evidence(axes[:1])[0].diff().item())
    assert answers[0] < answers[1] < 0 < answers[2]


def test_one_close_call_among_few_right_answers_does_not_make_the_others_certain():
    margins, labels = torch.tensor([0.01] + [0.3] * 15), torch.zeros(16, dtype=torch.long)
    logits = torch.stack([margins, 0 * margins], dim=1)
    assert 0.9 < (calibrated_scale(logits, labels) * logits[1]).softmax(dim=0)[0] < 0.999


@pytest.mark.parametrize('scale_of', [calibrated_scale, likeliest_scale])
def test_the_scale_undoes_overconfidence(scale_of):
    logits = 2 * torch.randn(20_000, 5)
    labels = logits.softmax(dim=1).multinomial(1)[:, 0]
    assert scale_of(4 * logits, labels) == pytest.approx(0.25, rel=0.03)


def test_right_answers_alone_earn_no_certainty():
    calibration, labels = Calibration(), torch.arange(18) % 2
    calibration.fit(one_hot(labels).float(), labels)
    assert calibration(torch.tensor([[1.0, 0]]))[0][0] == pytest.approx(19 / 20, abs=1e-3)


def test_unknown_is_the_share_of_known_videos_that_look_more_familiar():
    calibration, tops = Calibration(), torch.randn(5000, 1)
    calibration.fit(torch.cat([tops, tops - 1], dim=1), torch.zeros(5000, dtype=torch.long))
    loaded = Calibration()
    loaded.load_state_dict(calibration.state_dict())
    found = [
        loaded(torch.tensor([[top, -9.0]]))[1].item() for top in (1.2816, 0, -1.2816, -3, -3.5)
    ]
    assert found[:3] == pytest.approx([0.1, 0.5, 0.9], abs=0.02)
    assert found[2] < found[3] < found[4] <= 1


def test_stored_features_follow_a_linear_drift():
    change, before, stored = (
        torch.eye(6) + 0.3 * torch.randn(6, 6),
        torch.randn(500, 6),
        torch.randn(9, 6),
    )
    bank = Bank(list('abcdefghi'), [''] * 9, torch.zeros(9).long(), stored.half())
    moved = bank.follow_drift(before, before @ change + 1).features.float()
    torch.testing.assert_close(moved, stored @ change + 1, atol=0.05, rtol=0)


def test_a_blank_video_is_nonsense_unless_a_class_is_more_like_it():
    check, evidence = NonsenseCheck(), torch.tensor([0.5])
    check.blanks, dark = torch.tensor([[1.0, 0]]), torch.tensor([1, 0.3, 9])
    assert check(dark, evidence, torch.tensor([[0.0, 1, 0]])) > 0
    assert check(dark, evidence, torch.tensor([[1, 0.35, 0]])) < 0
    assert check(torch.tensor([1, 1.1, 0]), evidence, torch.empty(0, 3)) < 0


def test_far_less_evidence_than_any_known_video_has_is_nonsense_if_every_class_was_held_out():
    check, held_out = NonsenseCheck(), torch.tensor([[0.8, 0], [0, 0.6]])
    check.blanks = torch.tensor([[1.0, 0]])

    def is_nonsense(evidence):
        return check(torch.tensor([0.0, 1]), torch.tensor([evidence, 0]), torch.eye(2)) > 0

    check.fit_floor(held_out, torch.tensor([0, 1]))
    assert is_nonsense(0.25)
    assert not is_nonsense(0.35)
    check.fit_floor(held_out, torch.tensor([0, 0]))
    assert not is_nonsense(0.01)
    check.fit_floor(held_out, torch.tensor([0, 1]), has_stretches=True)
    assert not is_nonsense(0.01)
