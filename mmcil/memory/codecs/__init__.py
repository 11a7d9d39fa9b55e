"""How an exemplar's pixels become bytes."""

from mmcil.memory.codecs.base import Codec, codec_named
from mmcil.memory.codecs.raw import RawCodec

__all__ = ['Codec', 'RawCodec', 'codec_named']
