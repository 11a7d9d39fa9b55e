"""Writes a recognizer with its preprocessing as one ONNX graph, and quantises that to int8."""

import logging
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
import torch
from mmengine.model import BaseModel
from onnxruntime import quantization
from torch import Tensor, nn

from mmcil.errors import UserError
from mmcil.frozen.nonsense import tells_nonsense
from mmcil.video.transforms import PROBES, centre_of_motion

_IDLE_STEPS = ('VideoInit', 'VideoDecode', 'PackActionInputs')
# Each view's place in the room that a crop leaves, in halves from the top and from the left.
_VIEWS = dict(CenterCrop=[(1, 1)], FiveCrop=[(0, 0), (0, 2), (2, 0), (2, 2), (1, 1)])


@dataclass(frozen=True)
class Preprocessing:
    """A test pipeline that takes one frame of each segment, scales it, and crops squares."""

    frames: int
    short_side: int
    interpolation: str
    crop: int
    views: list[tuple[int, int]]
    is_smoothed: bool = False  # As by Pillow, and not by OpenCV.
    follows_motion: bool = False

    @classmethod
    def of(cls, steps: Sequence[Mapping[str, Any]]) -> 'Preprocessing':
        named = [dict(one, type=str(one['type']).rpartition('.')[2]) for one in steps]
        match [step for step in named if step['type'] not in _IDLE_STEPS]:
            case [
                {'type': 'SampleFrames', 'clip_len': 1, 'num_clips': int(frames), **sampling},
                *sizing,
                {'type': 'FormatShape', 'input_format': 'NCHW'},
            ] if {'frame_interval': 1, **sampling} == dict(frame_interval=1, test_mode=True):
                method = sizing[0].get('interpolation', 'bilinear') if sizing else ''
                match sizing:
                    case [{'type': 'ResizeCrop', 'crop_size': int(crop), **resizing}]:
                        follows = bool(resizing.get('follow_motion'))
                        return cls(frames, crop, method, crop, _VIEWS['CenterCrop'], True, follows)
                    case [
                        {'type': 'Resize', 'scale': (-1, int(side)), **resizing},
                        {'type': 'CenterCrop' | 'FiveCrop' as kind, 'crop_size': int(crop)},
                    ] if resizing.keys() <= {'interpolation'} and method in ('bilinear', 'area'):
                        return cls(frames, side, method, crop, _VIEWS[kind])
        raise UserError(
            'This test pipeline cannot be exported. It must have SampleFrames with `clip_len=1`; '
            'mmcil.ResizeCrop, or a bilinear or area Resize of the short side with CenterCrop or '
            "FiveCrop; and the 'NCHW' format. Set `test_dataloader.dataset.pipeline` with "
            '--cfg-options.'
        )


class Encoder(nn.Module):
    """Takes uint8 ``[frames, height, width, 3]`` of any size, and gives what the head reads."""

    def __init__(self, model: BaseModel, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.model, self.preprocessing = model, preprocessing

    def forward(self, frames: Tensor) -> Tensor:
        return self.with_arguments(frames)[0]

    def with_arguments(self, frames: Tensor) -> tuple[Tensor, dict[str, Any]]:
        # The data preprocessor's own code branches on tensors, which no graph can.
        views, preprocessor = self.views(frames), self.model.data_preprocessor
        views = views.flip(1) if preprocessor.to_rgb else views
        views = (views - getattr(preprocessor, 'mean', 0)) / getattr(preprocessor, 'std', 1)
        return self.model.extract_feat(views[None].contiguous(), test_mode=True)

    def example(self) -> Tensor:
        return torch.zeros(self.preprocessing.frames, 48, 64, 3, dtype=torch.uint8)

    def views(self, frames: Tensor) -> Tensor:
        """``[views * frames, 3, crop, crop]``. Only the pixels inside the crops are worked out."""
        plan = self.preprocessing
        sizes = torch.stack([torch.scalar_tensor(frames.shape[axis]).double() for axis in (1, 2)])
        scaled = (sizes * plan.short_side / sizes.min() + (0 if plan.is_smoothed else 0.5)).floor()
        resize = _bilinear if plan.interpolation == 'bilinear' else _area
        if plan.is_smoothed:
            resize = partial(_smoothed, plan.interpolation)
        if plan.follows_motion:
            probes = torch.tensor(PROBES.tolist(), dtype=torch.float64)
            rows, columns = ((probes * size).long() for size in sizes)
            probed = frames.index_select(1, rows).index_select(2, columns)[..., 1]
            centre = centre_of_motion(probed.double(), probes)
        views = []
        for places in plan.views:
            view = frames
            # Pillow rounds after each axis, and begins with the width.
            for axis, place in sorted(enumerate(places), reverse=plan.is_smoothed):
                first = ((scaled[axis] - plan.crop) * place / 2).floor()
                if plan.follows_motion:
                    first = (centre[axis] * scaled[axis] - plan.crop / 2 + 0.25).floor()
                    first = torch.minimum(first.clamp_min(0), scaled[axis] - plan.crop)
                pixels = first + torch.arange(plan.crop, dtype=torch.float64)
                view = resize(view, axis + 1, pixels, sizes[axis] / scaled[axis], sizes[axis])
            views.append(view.round().permute(0, 3, 1, 2))
        return torch.cat(views).reshape(-1, 3, plan.crop, plan.crop)


class Head(nn.Module):
    """Gives the fields of ``Outputs`` that are in ``names``."""

    def __init__(self, head: Any, arguments: Mapping[str, Any]) -> None:
        super().__init__()
        self.head, self.arguments = head, arguments
        calibrated = ['confidences', 'unknown'] * head.calibration.is_fitted
        self.names = ['scores', *calibrated, 'features', *['nonsense'] * tells_nonsense(head)]

    def forward(self, maps: Tensor) -> tuple[Tensor, ...]:
        logits = self.head(maps, **self.arguments)
        scores = self.head.average_clip(logits, num_segs=logits.shape[0])[0]
        calibrated = self.head.calibration(logits) if self.head.calibration.is_fitted else ()
        frames = self.head.frame_features(maps, self.arguments.get('num_segs', 1)).mean(dim=0)
        nonsense = [self.head.nonsense_of(frames)] if tells_nonsense(self.head) else ()
        return scores, *calibrated, frames, *nonsense


def _bilinear(frames: Tensor, axis: int, pixels: Tensor, step: Tensor, size: Tensor) -> Tensor:
    """As OpenCV's, which does not smooth before it shrinks."""
    places = torch.minimum(((pixels + 0.5) * step - 0.5).clamp_min(0), size - 1)
    low, high = (
        frames.index_select(axis, one.long()).float() for one in (places, -(-places).floor())
    )
    shares = (places - places.floor()).float().reshape(-1, *[1] * (3 - axis))
    return low + (high - low) * shares


def _area(frames: Tensor, axis: int, pixels: Tensor, step: Tensor, size: Tensor) -> Tensor:
    """Each pixel is the mean of what it covers."""
    sources = torch.arange(frames.shape[axis], dtype=torch.float64)[:, None]
    overlap = torch.minimum((pixels + 1) * step, sources + 1) - torch.maximum(
        pixels * step, sources
    )
    return _weighted(frames, axis, overlap.clamp_min(0))


def _smoothed(
    kernel: str, frames: Tensor, axis: int, pixels: Tensor, step: Tensor, size: Tensor
) -> Tensor:
    """As Pillow's, whose kernel widens with the factor by which it shrinks."""
    sources = torch.arange(frames.shape[axis], dtype=torch.float64)[:, None]
    gap = (sources + 0.5 - (pixels + 0.5) * step).abs() / step.clamp_min(1)
    if kernel == 'bilinear':
        weights = (1 - gap).clamp_min(0)
    else:
        lobe = (gap - 1) * (2 - gap).clamp_min(0) ** 2 / -2
        weights = torch.where(gap < 1, (1.5 * gap - 2.5) * gap**2 + 1, lobe)
    return (_weighted(frames, axis, weights) + 0.5).floor().clamp(0, 255)


def _weighted(frames: Tensor, axis: int, weights: Tensor) -> Tensor:
    shares = (weights / weights.sum(0)).float()
    return (frames.float().movedim(axis, 3) @ shares).movedim(3, axis)


# Weights take 7 bits, since products of 8 overflow on a processor without VNNI.
_WEIGHTS = dict(per_channel=True, reduce_range=True)


def write_encoder(encoder: Encoder, path: Path) -> None:
    any_size = torch.export.Dim.DYNAMIC
    sizes = [{1: any_size, 2: any_size}]
    _program(encoder, encoder.example(), 'frames', ['maps'], sizes).save(path)


def append_head(encoder: Encoder, path: Path) -> None:
    """Make the encoder's graph at ``path`` that of the whole recognizer."""
    with torch.no_grad():
        maps, arguments = encoder.with_arguments(encoder.example())
    module = Head(encoder.model.cls_head, arguments)
    head = _program(module, maps, 'maps', module.names).model_proto
    # All names get the prefix, since old versions of ONNX rename the edges of any that is spared.
    head = onnx.compose.add_prefix(head, 'head.')
    head.graph.node.insert(0, onnx.helper.make_node('Identity', ['maps'], ['head.maps']))
    for name, output in zip(module.names, head.graph.output, strict=True):
        head.graph.node.append(onnx.helper.make_node('Identity', [output.name], [name]))
        output.name = name
    # Not by `merge_models`, which would copy all weights several times, and fails above 2 GB.
    whole = onnx.load(path, load_external_data=False)
    whole.graph.value_info.append(whole.graph.output.pop())
    for name in ('node', 'initializer', 'value_info', 'output'):
        getattr(whole.graph, name).extend(getattr(head.graph, name))
    onnx.save(whole, path)


def _program(
    module: nn.Module, example: Tensor, name: str, outputs: Sequence[str], sizes: Any = None
) -> torch.onnx.ONNXProgram:
    try:
        with torch.no_grad(), _quiet():
            program = torch.onnx.export(
                module.eval(),
                (example,),
                input_names=[name],
                output_names=outputs,
                dynamic_shapes=sizes,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = ' '.join(str(error.__cause__ or error).split())[:300]
        raise UserError(f'ONNX cannot express this model: {reason}') from error
    assert program is not None
    # They hold stack traces, with this machine's paths.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    return program


def quantise(path: Path, clips: Iterable[np.ndarray]) -> bool:
    """Rewrite the graph with int8 weights. Returns whether it read ``clips``.

    They set the ranges of convolutions' inputs.
    """
    graph = onnx.load(path)
    layers = _linear_layers(graph.graph)
    # The quantiser transposes some weights, which these shapes would then contradict.
    del graph.graph.value_info[:]
    is_transformer = len(layers) > sum(node.op_type == 'Conv' for node in graph.graph.node)
    with _quiet():
        if is_transformer:
            _quantise_transformer(graph, layers, path)
        else:
            feeds = iter([dict(frames=clip) for clip in clips])
            quantization.quantize_static(
                graph,
                path,
                SimpleNamespace(get_next=lambda: next(feeds, None)),
                op_types_to_quantize=['Conv'],
                **_WEIGHTS,
                activation_type=quantization.QuantType.QUInt8,
            )
    return not is_transformer


def _linear_layers(graph: onnx.GraphProto) -> dict[str, tuple[int, ...]]:
    """The shapes of the weights that tokens are multiplied by."""
    weights = {one.name: tuple(one.dims) for one in graph.initializer if len(one.dims) == 2}
    tokens = {one.name for one in graph.value_info if len(one.type.tensor_type.shape.dim) == 3}
    products = (node for node in graph.node if node.op_type == 'MatMul' and node.input[0] in tokens)
    return {node.name: weights[node.input[1]] for node in products if node.input[1] in weights}


def _quantise_transformer(
    graph: onnx.ModelProto, layers: dict[str, tuple[int, ...]], path: Path
) -> None:
    """An MLP's last layer reads a few huge channels, so its inputs get a scale for each block."""
    # Imported on use, since that sets up the root logger.
    from onnxruntime.quantization import matmul_nbits_quantizer as blockwise

    narrowing = [name for name, (inputs, outputs) in layers.items() if inputs > outputs]
    others = [name for name in layers if name not in narrowing]
    quantization.quantize_dynamic(graph, path, nodes_to_quantize=others, **_WEIGHTS)
    graph = onnx.load(path)
    rest = [node.name for node in graph.graph.node if node.name not in narrowing]
    settings = blockwise.DefaultWeightOnlyQuantConfig(bits=8, is_symmetric=True, accuracy_level=4)
    in_blocks = blockwise.MatMulNBitsQuantizer(graph, nodes_to_exclude=rest, algo_config=settings)
    in_blocks.process()
    onnx.save(in_blocks.model.model, path)


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter and the quantiser say much that a user cannot act on."""
    root = logging.getLogger()
    level, handlers = root.level, list(root.handlers)
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter('ignore')
            yield
    finally:
        logging.disable(logging.NOTSET)
        root.setLevel(level)
        root.handlers = handlers
