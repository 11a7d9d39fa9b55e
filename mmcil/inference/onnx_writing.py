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
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from mmcil.errors import UserError
from mmcil.inference.onnx_graph import WholeRecognizer
from mmcil.inference.recognizer import Outputs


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
    convolutions = sum(node.op_type == 'Conv' for node in graph.graph.node)
    products = sum(node.op_type == 'MatMul' for node in graph.graph.node)
    with _quiet():
        if products > convolutions:
            # In blocks, since a transformer has a few channels that are far larger than the rest.
            quantiser = MatMulNBitsQuantizer(
                graph, bits=8, block_size=128, is_symmetric=True, accuracy_level=4
            )
            quantiser.process()
            onnx.save(quantiser.model.model, path)
        else:
            feeds = iter([dict(frames=clip) for clip in clips])
            quantization.quantize_static(
                graph,
                path,
                SimpleNamespace(get_next=lambda: next(feeds, None)),
                op_types_to_quantize=['Conv'],
                per_channel=True,
                # Processors without VNNI overflow on weights of 8 whole bits.
                reduce_range=True,
                activation_type=quantization.QuantType.QUInt8,
            )


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter and the quantiser say much that a user cannot act on."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter('ignore')
            yield
    finally:
        logging.disable(logging.NOTSET)
