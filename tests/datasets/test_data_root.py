import pytest
from hypothesis import given
from hypothesis import strategies as st
from mmaction.datasets import VideoDataset

from mmcil.datasets.catalog import Catalog, Video
from mmcil.datasets.data_root import read_classes, read_videos, write_data_root
from mmcil.datasets.video_list import VideoList
from mmcil.errors import UserError

names = st.text('ab é7[]&#"\t\u2028', min_size=1).filter(lambda name: name == name.strip())


@given(st.lists(names, min_size=1, unique=True))
def test_any_names_come_back_as_written(tmp_path_factory, classes):
    root = tmp_path_factory.mktemp('root')
    videos = [Video(f'{name}/{name}', label) for label, name in enumerate(classes)]
    write_data_root(root, Catalog(classes, videos, videos), tmp_path_factory.getbasetemp())
    assert read_classes(root) == classes
    assert read_videos(root / 'train.txt', len(classes)) == videos


def test_mmaction2_reads_our_lists_as_we_do(data_root):
    ours = VideoList(str(data_root), 'train.txt', [])
    stock = VideoDataset('train.txt', [], dict(video='videos'), data_root=str(data_root))
    assert len(ours) == len(stock) == 18
    for index in range(len(stock)):
        assert stock[index].items() <= ours[index].items()


@pytest.mark.parametrize(
    ('text', 'message'),
    [
        ('a.mp4 0\nb.mp4', 'line 2: expected a path and a label'),
        ('a.mp4 -1', 'line 1: expected a path and a label'),
        ('a.mp4 ²', 'line 1: expected a path and a label'),
        ('a.mp4,1', 'line 1: expected a path and a label'),
        ('a.mp4 2', 'line 1: label 2 is an unknown class'),
        ('a.mp4 0\n\n./a.mp4 1', 'line 3: .* already on line 1'),
    ],
)
def test_a_bad_line_is_named(tmp_path, text, message):
    (tmp_path / 'train.txt').write_text(text)
    with pytest.raises(UserError, match=rf'train\.txt, {message}'):
        read_videos(tmp_path / 'train.txt', num_classes=2)


def test_a_root_written_by_hand_needs_no_version_but_a_newer_one_is_refused(tmp_path):
    (tmp_path / 'classes.txt').write_text('a\n')
    assert read_classes(tmp_path) == ['a']
    (tmp_path / 'data_root.json').write_text('{"format_version": 2}')
    with pytest.raises(UserError, match='format version 2'):
        read_classes(tmp_path)


def test_a_missing_validation_list_says_how_to_make_one(tmp_path):
    with pytest.raises(UserError, match='--val-fraction'):
        read_videos(tmp_path / 'val.txt', 2)
