"""Registers every part. Configs name this module in ``custom_imports``."""

import mmcil.registry  # isort: skip

import mmcil.datasets.five_crop
import mmcil.datasets.video_list
import mmcil.distillers.pod
import mmcil.engine.loop
import mmcil.engine.runner
import mmcil.evaluation.accuracy
import mmcil.memory.exemplar_buffer
import mmcil.memory.frame_condenser
import mmcil.memory.herding
import mmcil.models.backbones.resnet_tsm
import mmcil.models.heads.cosine
import mmcil.models.heads.linear
import mmcil.scenarios.class_incremental  # noqa: F401
