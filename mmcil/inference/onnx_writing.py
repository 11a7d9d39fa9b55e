"""Writes a module as ONNX, and quantises that to int8."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import torch
from onnxruntime import quantization

from mmcil.errors import UserError
from mmcil.inference.onnx_graph import WholeRecognizer
from mmcil.inference.recognizer import Outputs

# Weights take 7 bits, since products of 8 overflow on a processor without VNNI.
_WEIGHTS = dict(per_channel=True, reduce_range=True)


def write_graph(module: WholeRecognizer, path: Path) -> None:
    example = torch.zeros(module.preprocessing.frames, 48, 64, 3, dtype=torch.uint8)
    any_size = torch.export.Dim.DYNAMIC
    try:
        with torch.no_grad(), _quiet():
            program = torch.onnx.export(
                module,
                (example,),
                input_names=['frames'],
                output_names=Outputs._fields[
                    : 3 if module.model.cls_head.calibration.is_fitted else 1
                ],
                dynamic_shapes=[{1: any_size, 2: any_size}],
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
    program.save(path)


def quantise(path: Path, clips: Sequence[np.ndarray]) -> None:
    """Rewrite the graph with int8 weights. ``clips`` set the ranges of convolutions' inputs."""
    graph = onnx.load(path)
    layers = _linear_layers(graph.graph)
    # The quantiser transposes some weights, which these shapes would then contradict.
    del graph.graph.value_info[:]
    with _quiet():
        if len(layers) > sum(node.op_type == 'Conv' for node in graph.graph.node):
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


def _linear_layers(graph: onnx.GraphProto) -> dict[str, tuple[int, ...]]:
    """The shapes of the weights that tokens are multiplied by. A head has no tokens, and stays."""
    weights = {one.name: tuple(one.dims) for one in graph.initializer if len(one.dims) == 2}
    tokens = {one.name for one in graph.value_info if len(one.type.tensor_type.shape.dim) == 3}
    products = (node for node in graph.node if node.op_type == 'MatMul' and node.input[0] in tokens)
    return {node.name: weights[node.input[1]] for node in products if node.input[1] in weights}


def _quantise_transformer(
    graph: onnx.ModelProto, layers: dict[str, tuple[int, ...]], path: Path
) -> None:
    """An MLP's last layer reads a few huge channels, so its inputs get a scale for each block."""
    # Imported on use, since that sets up the root logger.
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    narrowing = [name for name, (inputs, outputs) in layers.items() if inputs > outputs]
    others = [name for name in layers if name not in narrowing]
    quantization.quantize_dynamic(graph, path, nodes_to_quantize=others, **_WEIGHTS)
    graph = onnx.load(path)
    rest = [node.name for node in graph.graph.node if node.name not in narrowing]
    in_blocks = MatMulNBitsQuantizer(
        graph, bits=8, is_symmetric=True, accuracy_level=4, nodes_to_exclude=rest
    )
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
