"""How an exemplar's pixels become bytes."""

from mmcil.memory.codecs.base import Codec, codec_named
from mmcil.memory.codecs.pictures import JPEGCodec, WebPCodec
from mmcil.memory.codecs.raw import RawCodec
from mmcil.memory.codecs.scaled import ScaledCodec

__all__ = ['Codec', 'JPEGCodec', 'RawCodec', 'ScaledCodec', 'WebPCodec', 'codec_named']
