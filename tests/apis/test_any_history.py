"""However a run came by its videos, it answers as if trained once on those that remain."""

import json
import shutil
from random import Random

import cv2
import numpy as np
import pytest

from mmcil.apis import Predictor, UserError, edit, extend, extract, forget, merge, score, train
from mmcil.commands.prepare import make_root
from tests.support.encoders import captions_starter, on_encoder

CLASSES = ['golf', 'pour', 'wave', 'sit']
WORDS = ['a', 'man', 'dog', 'runs', 'sits', 'red', 'ball', 'slowly', 'away']


def write_clip(path, number, frames):
    """Clips of one remainder by 4 look alike, and all differ in length."""
    generator = np.random.default_rng(number)
    look = np.random.default_rng(1000 + number % 4).integers(0, 256, (4, 4, 3))
    patches = (look + generator.normal(0, 70, look.shape)).clip(0, 255).astype(np.uint8)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*'mp4v'), 8, (64, 64))
    for time in range(frames):
        writer.write(np.roll(cv2.resize(patches, (64, 64)), 3 * time, axis=number % 2))
    writer.release()


@pytest.fixture(scope='module')
def clips(tmp_path_factory):
    """By number. The last is long, and nothing learns it."""
    folder = tmp_path_factory.mktemp('clips')
    for number in range(81):
        write_clip(folder / f'{number}.mp4', number, 8 + number % 23 if number < 80 else 90)
    return [folder / f'{number}.mp4' for number in range(81)]


class Owner:
    """Someone who changes a folder of videos and a run in turn, and notes what the run should know.

    Attributes:
        files: The clip that each path in the folder holds.
        labels: Each clip's class and caption in the folder.
        learned: Those under which the run should have learned each clip.
        former: The class that each name stands for which the run has given up.
    """

    def __init__(self, seed, clips, config, folder):
        self.random, self.clips, self.config, self.folder = Random(seed), clips, config, folder
        self.has_captions = 'extractors' in config
        self.unused = list(range(80))
        self.files, self.labels, self.learned, self.clip_of = {}, {}, {}, {}
        self.never_scored, self.former, self.run, self.serial = set(), {}, None, 0

    def name(self, kind):
        self.serial += 1
        return self.folder / f'{kind}{self.serial}'

    def put(self, clip):
        path = f'{self.labels[clip][0]}/{self.name("take").name}.mp4'
        (self.folder / 'videos' / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(self.clips[clip], self.folder / 'videos' / path)
        self.files[path] = self.clip_of[path] = clip

    def remove(self, path):
        (self.folder / 'videos' / path).unlink()
        return self.files.pop(path)

    def caption(self):
        return ' '.join(self.random.choices(WORDS, k=4)) if self.has_captions else ''

    def add(self, count=None):
        for _ in range(count or self.random.randint(1, 5)):
            clip = self.unused.pop(0)
            self.labels[clip] = CLASSES[clip % (3 if self.run is None else 4)], self.caption()
            self.put(clip)

    def copy(self):
        self.put(self.random.choice(list(self.files.values())))

    def rename(self):
        self.put(self.remove(self.random.choice(list(self.files))))

    def delete(self):
        if len(self.files) > 12:
            self.remove(self.random.choice(list(self.files)))

    def relabel(self, clips, name):
        for clip in clips:
            self.labels[clip] = name, self.caption()
        for path in [path for path, clip in self.files.items() if clip in clips]:
            self.put(self.remove(path))

    def correct(self):
        self.relabel({self.random.choice(list(self.files.values()))}, self.random.choice(CLASSES))

    def rename_a_class(self):
        old = self.labels[self.random.choice(list(self.files.values()))][0]
        self.relabel({clip for clip, label in self.labels.items() if label[0] == old}, f'{old} x')

    def root_of(self, videos, labels, **flags):
        table = self.name('table').with_suffix('.csv')
        rows = [['video', 'label', 'caption'], *([path, *label] for path, label in labels.items())]
        table.write_text(''.join(','.join(row[: 2 + self.has_captions]) + '\n' for row in rows))
        make_root('table', videos, root := self.name('root'), [table], val_fraction=0, **flags)
        if self.has_captions:
            extract(root, self.config)
        return root

    def update(self):
        """Each split is drawn anew, so that videos change sides."""
        labels = {path: self.labels[clip] for path, clip in self.files.items()}
        root = self.root_of(self.folder / 'videos', labels, seed=self.random.randrange(3))
        lines = (root / 'train.txt').read_text().splitlines()
        listed = {self.files[line.rpartition(' ')[0]] for line in lines}
        flags = dict(data_root=root, work_dir=self.name('run'))
        if self.run is None:
            train(self.config, **flags)
        else:
            extend(self.run, relearn=bool(listed & self.never_scored), **flags)
        self.run = flags['work_dir']
        known = {label[0] for label in self.learned.values()}
        means = {was: now for was, now in self.former.items() if now in known and was not in known}
        for clip in listed | (self.learned.keys() & self.files.values()):
            name, caption = self.labels[clip]
            self.learned[clip] = means.get(name, name), caption
        self.never_scored -= listed

    def forget_a_video(self):
        """By a file of any name, which may be one that the run only scores, or never had."""
        clip = self.random.choice(list(self.files.values()))
        others = [label[0] for other, label in self.learned.items() if other != clip]
        if clip in self.learned and self.learned[clip][0] not in others:
            return
        try:
            forget(self.run, videos=self.clips[clip], work_dir=(run := self.name('run')))
        except UserError:
            assert clip not in self.learned
        else:
            self.run = run
            self.learned.pop(clip, None)
            self.never_scored.add(clip)

    def forget_a_class(self):
        names = sorted({label[0] for label in self.learned.values()})
        if len(names) > 2:
            name = self.random.choice(names)
            forget(self.run, classes=name, work_dir=(run := self.name('run')))
            self.run = run
            self.learned = {clip: label for clip, label in self.learned.items() if label[0] != name}
            self.former = {was: now for was, now in self.former.items() if now != name}

    def rename_in_the_run(self):
        """To a new name, or to that of another class. The folders keep theirs."""
        names = sorted({label[0] for label in self.learned.values()})
        old, other = self.random.sample(names, 2)
        new = other if len(names) > 2 and self.random.random() < 0.5 else self.name('sport').name
        edit(self.run, rename=[old, new], work_dir=(run := self.name('run')))
        self.run = run
        self.former = {was: new if now == old else now for was, now in self.former.items()}
        self.former[old] = new
        for clip, (name, caption) in self.learned.items():
            self.learned[clip] = new if name == old else name, caption

    def merge_with_another(self):
        """Which has some of the same videos, and new ones of known and of unknown classes."""
        theirs = dict(self.random.sample(sorted(self.learned.items()), 4))
        names = [label[0] for label in theirs.values()] + [self.name('game').name]
        theirs |= {self.unused.pop(): (name, self.caption()) for name in names}
        runs = self.random.sample([self.run, self.trained_on(theirs)], 2)
        merge(runs, work_dir=(run := self.name('run')))
        self.run, self.learned = run, self.learned | theirs

    def trained_on(self, learned):
        labels = {self.clips[clip].name: label for clip, label in learned.items()}
        root = self.root_of(self.clips[0].parent, labels, test_fraction=0)
        train(self.config, data_root=root, work_dir=(run := self.name('once')))
        return run

    def scored(self):
        """The clips of the last task's predictions. A run that has just forgotten has none."""
        files = sorted(self.run.glob('predictions/task_*.json'), key=lambda p: int(p.stem[5:]))
        keys = json.loads(files[-1].read_text())['predictions'] if files else ()
        return [self.clip_of[key] for key in keys]


def answers(run, clips):
    predictor = Predictor(run, top=99)
    found = predictor(clips[::9])
    numbers = [
        dict(answer.scores, _confidence=answer.confidence, _unknown=answer.unknown)
        for answer in found
    ]
    timeline = predictor.timeline(clips[-1]).segments if predictor.classes else None
    return numbers, [answer.caption for answer in found], timeline


@pytest.mark.first_case_quick
@pytest.mark.parametrize('kind', ['actions', 'captions'])
@pytest.mark.parametrize(
    'seed', [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 6))]
)
def test_any_history_ends_as_training_once_does(seed, kind, clips, encoder, tmp_path):
    config = on_encoder('starter/actions', encoder)
    if kind == 'captions':
        config = captions_starter(encoder, {'model.writer.alike': 0.99})
    owner = Owner(seed, clips, config, tmp_path)
    # Under 32 videos the solver takes one road, and over them another.
    owner.add(20 + 8 * (seed % 3))
    changes = [owner.add, owner.add, owner.copy, owner.rename, owner.delete, owner.correct]
    steps = [owner.update] * 3 + [owner.forget_a_video, owner.forget_a_class]
    steps += [owner.rename_in_the_run, owner.merge_with_another]
    for step in [owner.update, *owner.random.sample(steps, len(steps)), owner.update]:
        if step == owner.update and owner.run is not None:
            for change in owner.random.sample([*changes, owner.correct, owner.rename_a_class], 4):
                change()
        step()

        numbers, *rest = answers(owner.run, clips)
        expected, *expected_rest = answers(owner.trained_on(owner.learned), clips)
        assert numbers == [pytest.approx(video, abs=1e-4) for video in expected]
        assert rest == expected_rest
        scored = owner.scored()
        assert len(scored) == len(set(scored))
        assert not set(scored) & (owner.learned.keys() | owner.never_scored)
        if scored:
            assert sum(score(owner.run)['videos']) == len(scored)
