from typing import Any

from mmcv.transforms import BaseTransform

from mmcil.errors import require_count
from mmcil.registry import TRANSFORMS


@TRANSFORMS.register_module()
class FiveCrop(BaseTransform):
    """Square crops of ``imgs`` at the four corners and the centre, one clip after another.

    TCD's protocol tests on these. MMAction2 has only three crops, or ten.

    Args:
        crop_size: Pixels a side.
    """

    def __init__(self, crop_size: int) -> None:
        require_count('crop_size', crop_size)
        self.crop_size = crop_size

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        size = self.crop_size
        height, width = results['imgs'][0].shape[:2]
        bottom, right = height - size, width - size
        if min(bottom, right) < 0:
            raise ValueError(f'FiveCrop cannot cut {size} pixels from {width}x{height} frames')
        corners = [(0, 0), (0, right), (bottom, 0), (bottom, right), (bottom // 2, right // 2)]
        results['imgs'] = [
            frame[y : y + size, x : x + size] for y, x in corners for frame in results['imgs']
        ]
        results['img_shape'] = (size, size)
        return results
