from torch import Tensor

from mmcil.errors import require_count, require_path
from mmcil.extraction.base import Extractor
from mmcil.models.encoders.files import XCLIP, EncoderFiles
from mmcil.models.encoders.towers import VisionTower
from mmcil.registry import EXTRACTORS


@EXTRACTORS.register_module()
class EncoderExtractor(Extractor):
    """Each frame's feature under X-CLIP, CLIP or SigLIP.

    Args:
        source: A Hugging Face repository, or a folder with its files.
        revision: The repository's. A tested repository has a fixed one by default.
        rows: Frames in a video.
        digest: Refuses other files than those of this digest. Extraction records it.
    """

    def __init__(
        self,
        source: str = XCLIP,
        revision: str | None = None,
        rows: int = 8,
        digest: str | None = None,
    ) -> None:
        require_path('source', source)
        require_count('rows', rows)
        files = EncoderFiles.find(source, revision)
        if digest is not None:
            files.require_digest(digest)
        tower = VisionTower(files, rows)
        super().__init__(rows, 1, 1, tower.size, (tower.size, tower.size), tower.mean, tower.std)
        self.tower, self.digest = tower, files.digest

    def encode(self, clips: Tensor) -> Tensor:
        return self.tower(clips.squeeze(2))
