"""Turns captioned videos into a catalog: cleans, locates and splits them."""

from collections.abc import Mapping, Sequence

from mmcil.datasets.caption_file import check_clips
from mmcil.datasets.caption_text import clean_caption, split_words
from mmcil.datasets.catalog import CaptionedVideo, CaptionSet, Catalog, Clip, Video
from mmcil.datasets.splitting import DEFAULT_TEST_FRACTION, hold_out
from mmcil.datasets.video_folder import VideoFolder
from mmcil.errors import UserError, some

# With a fifth for testing, an eighth of the rest makes the paper's 7:1:2.
_DEFAULT_VAL_FRACTION = 1 / 8


def caption_catalog(
    annotated: CaptionSet,
    folder: VideoFolder | None,
    resplit: bool,
    val_fraction: float | None,
    test_fraction: float | None,
    seed: int,
) -> tuple[Catalog, list[str]]:
    """Without a ``folder``, a video's path is its id. Returns notes for the user too."""
    if not annotated.videos:
        raise UserError('The annotations list no videos with English captions.')
    # Sorted, so that a root does not depend on the order of files or lines.
    entries = sorted(annotated.videos, key=lambda entry: entry.id)
    clips = [
        Clip(one.id, list(filter(split_words, map(clean_caption, one.captions)))) for one in entries
    ]
    check_clips({clip.id: clip for clip in clips}, '--annotations')
    notes = list(annotated.notes)
    if blank := [
        a.id for a, b in zip(entries, clips, strict=True) if len(a.captions) > len(b.captions)
    ]:
        notes.append(f'Left out captions that have no word, of {some(blank)}.')

    paths = [entry.id for entry in entries] if folder is None else _locate(entries, folder)
    videos = {Video(path, entry.label): entry for path, entry in zip(paths, entries, strict=True)}
    stated = {entry.split for entry in entries}
    if not resplit and None not in stated and {'train', 'test'} <= stated:
        train, val, test = _official(videos, val_fraction, test_fraction)
    else:
        if not resplit:
            notes.append('The annotations do not part training from test clips, so that was drawn.')
        train, val, test = list(videos), [], []
        val_fraction = _DEFAULT_VAL_FRACTION if val_fraction is None else val_fraction

    sources = {video.path: entry.source for video, entry in videos.items()}
    if not test:
        share = test_fraction or DEFAULT_TEST_FRACTION
        train, test = hold_out(train, annotated.classes, share, (seed, 'test'), sources.__getitem__)
    if val_fraction:
        train, val = hold_out(
            train, annotated.classes, val_fraction, (seed, 'val'), sources.__getitem__
        )
    return Catalog(annotated.classes, train, test, val, dict(zip(paths, clips, strict=True))), notes


def _official(
    videos: Mapping[Video, CaptionedVideo], val_fraction: float | None, test_fraction: float | None
) -> list[list[Video]]:
    train, val, test = (
        [video for video, entry in videos.items() if entry.split == split]
        for split in ('train', 'val', 'test')
    )
    if test_fraction is not None or (val and val_fraction is not None):
        raise UserError(
            'The annotations have a split of their own. To draw another, add --resplit.'
        )
    return [train, val, test]


def _locate(entries: Sequence[CaptionedVideo], folder: VideoFolder) -> list[str]:
    found = [
        folder.find_anywhere(one.id) or folder.find_anywhere(one.alias or one.id) for one in entries
    ]
    if missing := [entry.id for entry, path in zip(entries, found, strict=True) if path is None]:
        raise UserError(
            f'{len(missing):,} of {len(entries):,} captioned videos are missing from '
            f'{folder.path}: {some(missing)}. Add them, or check --videos. '
            "MSVD's youtube_mapping.txt, among --annotations, says which of its clips exist."
        )
    return [path for path in found if path is not None]
