import torch
from mmengine.model import BaseDataPreprocessor

from mmcil.structures import Batch


class FeaturePreprocessor(BaseDataPreprocessor):
    """Stacks a batch's features on the device. Its data samples hold only text, and stay put."""

    def forward(self, data: Batch, training: bool = False) -> Batch:
        inputs = self.cast_data(torch.stack(list(data['inputs'])))
        return dict(inputs=inputs, data_samples=data['data_samples'])
