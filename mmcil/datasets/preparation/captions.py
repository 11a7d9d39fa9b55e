"""Turns captioned videos into a catalog: cleans, locates and splits them."""

from collections.abc import Sequence

from mmcil.datasets.formats.caption_file import check_clips
from mmcil.datasets.formats.caption_text import clean_caption, split_words
from mmcil.datasets.formats.catalog import CaptionedVideo, CaptionSet, Catalog, Clip, Video
from mmcil.datasets.preparation.copies import copy_faults, find_copies, joined_sources
from mmcil.datasets.preparation.splits import Shares
from mmcil.datasets.preparation.video_folder import VideoFolder
from mmcil.errors import UserError, some

# With a fifth for testing, an eighth of the rest makes the paper's 7:1:2.
_DEFAULT_VAL_FRACTION = 1 / 8


def caption_catalog(
    annotated: CaptionSet, folder: VideoFolder | None, shares: Shares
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
    by_path = dict(zip(paths, entries, strict=True))
    videos = [Video(path, entry.label) for path, entry in zip(paths, entries, strict=True)]
    splits = {entry.split for entry in entries}
    stated = None
    if not shares.resplit and None not in splits and {'train', 'test'} <= splits:
        stated = {path: entry.split for path, entry in by_path.items()}
    elif not shares.resplit:
        notes.append('The annotations have no test split, so a random one was drawn.')
    copies = [] if folder is None else find_copies(folder.path, paths)
    sources = joined_sources({path: entry.source for path, entry in by_path.items()}, copies)
    split = shares.split(videos, stated, sources, _DEFAULT_VAL_FRACTION)
    catalog = Catalog(annotated.classes, *split, dict(zip(paths, clips, strict=True)))
    return catalog, notes + copy_faults(catalog, copies)


def _locate(entries: Sequence[CaptionedVideo], folder: VideoFolder) -> list[str]:
    found = [
        one.path or folder.find_anywhere(one.id) or folder.find_anywhere(one.alias or one.id)
        for one in entries
    ]
    if missing := [entry.id for entry, path in zip(entries, found, strict=True) if path is None]:
        raise UserError(
            f'{len(missing):,} of {len(entries):,} captioned videos are missing from '
            f'{folder.path}: {some(missing)}. Add them, or check --videos. '
            "MSVD's youtube_mapping.txt, among --annotations, says which of its clips exist."
            + ''.join(f' {note}' for note in folder.notes())
        )
    return [path for path in found if path is not None]
