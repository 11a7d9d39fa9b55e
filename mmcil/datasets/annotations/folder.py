"""A folder of class folders, which is its own annotation."""

from mmcil.datasets.catalog import Catalog, Video
from mmcil.datasets.splitting import hold_out
from mmcil.datasets.video_folder import EXTENSIONS, VideoFolder
from mmcil.errors import UserError, some


def read_class_folders(folder: VideoFolder, test_fraction: float, seed: int) -> Catalog:
    if not folder.videos:
        raise UserError(f'{folder.path} holds no videos ({", ".join(EXTENSIONS)}).')
    if loose := [path for path in folder.videos if '/' not in path]:
        raise UserError(
            f'{folder.path} has videos outside any class folder: {some(loose)}. '
            'Move each into a folder named after its class.'
        )
    classes = sorted({path.split('/')[0] for path in folder.videos})
    labels = {name: label for label, name in enumerate(classes)}
    videos = [Video(path, labels[path.split('/')[0]]) for path in folder.videos]
    train, test = hold_out(videos, classes, test_fraction, key=(seed, 'test'))
    return Catalog(classes, train=train, test=test)
