import torch
from torch import Tensor

from mmcil.errors import require_choice, require_count, require_path
from mmcil.extraction.base import Extractor
from mmcil.models.encoders.files import XCLIP, EncoderFiles
from mmcil.models.encoders.towers import VisionTower
from mmcil.registry import EXTRACTORS


@EXTRACTORS.register_module()
class EncoderExtractor(Extractor):
    """The features of X-CLIP, CLIP or SigLIP.

    Args:
        source: A Hugging Face repository, or a folder with its files.
        revision: The repository's. A tested repository has a fixed one by default.
        rows: Frames in a video.
        output: ``'frames'`` gives each frame's feature. ``'video'`` gives the video's vector in
            the space that texts share, in every row.
        digest: Refuses other files than those of this digest. Extraction records it.
    """

    def __init__(
        self,
        source: str = XCLIP,
        revision: str | None = None,
        rows: int = 8,
        output: str = 'frames',
        digest: str | None = None,
    ) -> None:
        require_path('source', source)
        require_count('rows', rows)
        require_choice('output', output, 'frames', 'video')
        files = EncoderFiles.find(source, revision)
        if digest is not None:
            files.require_digest(digest)
        tower = VisionTower(files, rows)
        super().__init__(rows, 1, 1, tower.size, (tower.size, tower.size), tower.mean, tower.std)
        self.tower, self.output, self.digest = tower, output, files.digest

    def encode(self, clips: Tensor) -> Tensor:
        features = self.tower(clips.squeeze(2))
        if self.output == 'frames':
            return features
        return torch.cat([self.tower.embed(features[None])] * len(features))
