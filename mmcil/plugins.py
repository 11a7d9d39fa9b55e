"""Registers every part. Configs name this module in ``custom_imports``."""

import mmcil.registry  # isort: skip

import mmcil.datasets.caption_list
import mmcil.datasets.caption_transforms
import mmcil.datasets.five_crop
import mmcil.datasets.ordered_decode
import mmcil.datasets.video_list
import mmcil.distillers.alignment_style
import mmcil.distillers.ewc
import mmcil.distillers.lwf
import mmcil.distillers.output_contrast
import mmcil.distillers.pod
import mmcil.engine.loop
import mmcil.engine.runner
import mmcil.evaluation.accuracy
import mmcil.evaluation.captions
import mmcil.extraction.clips
import mmcil.extraction.frames
import mmcil.memory.exemplar_buffer
import mmcil.memory.frame_condenser
import mmcil.memory.herding
import mmcil.models.backbones.resnet_tsm
import mmcil.models.captioning.sgn
import mmcil.models.heads.cosine
import mmcil.models.heads.linear
import mmcil.scenarios.class_incremental
import mmcil.selectors.fgss  # noqa: F401
