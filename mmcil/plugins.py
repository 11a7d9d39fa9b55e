"""Registers every part. Configs name this module in ``custom_imports``."""

import mmcil.registry  # isort: skip

import mmcil.datasets.caption_list
import mmcil.datasets.caption_transforms
import mmcil.datasets.five_crop
import mmcil.datasets.ordered_decode
import mmcil.datasets.video_list
import mmcil.distillers.activation_maps
import mmcil.distillers.alignment_style
import mmcil.distillers.ewc
import mmcil.distillers.less_forget
import mmcil.distillers.lwf
import mmcil.distillers.margin_ranking
import mmcil.distillers.orthogonality
import mmcil.distillers.output_contrast
import mmcil.distillers.pod
import mmcil.distillers.sigmoid
import mmcil.distillers.time_channel
import mmcil.engine.loop
import mmcil.engine.runner
import mmcil.evaluation.accuracy
import mmcil.evaluation.captions
import mmcil.extraction.clips
import mmcil.extraction.frames
import mmcil.extraction.xclip
import mmcil.memory.class_statistics
import mmcil.memory.codecs.pictures
import mmcil.memory.exemplar_buffer
import mmcil.memory.frame_condenser
import mmcil.memory.herding
import mmcil.memory.nearest_to_mean
import mmcil.memory.random_sampling
import mmcil.models.backbones.resnet_3d
import mmcil.models.backbones.resnet_tsm
import mmcil.models.backbones.timm_frames
import mmcil.models.captioning.sgn
import mmcil.models.heads.cosine
import mmcil.models.heads.distance
import mmcil.models.heads.linear
import mmcil.models.heads.multi_proxy
import mmcil.models.losses.nca
import mmcil.models.losses.sigmoid
import mmcil.scenarios.class_incremental
import mmcil.scenarios.extension
import mmcil.selectors.fgss
import mmcil.selectors.fixed_old_rows
