"""A program that imports each class of release 0.1.0's registries from the path that it had."""

# ruff: noqa: F401
from mmcil.datasets.caption_list import CaptionList
from mmcil.datasets.caption_transforms import LoadFeatures, PackCaptionInputs
from mmcil.datasets.five_crop import FiveCrop
from mmcil.datasets.ordered_decode import OrderedDecode
from mmcil.datasets.video_list import VideoList
from mmcil.distillers.activation_maps import ActivationMapDistiller
from mmcil.distillers.alignment_style import AlignmentStyle
from mmcil.distillers.ewc import EWC
from mmcil.distillers.less_forget import LessForget
from mmcil.distillers.lwf import LwF
from mmcil.distillers.margin_ranking import MarginRanking
from mmcil.distillers.orthogonality import FrameOrthogonality
from mmcil.distillers.output_contrast import OutputContrast
from mmcil.distillers.pod import PODDistiller
from mmcil.distillers.sigmoid import SigmoidDistiller
from mmcil.distillers.time_channel import TimeChannelDistiller
from mmcil.engine.loop import TaskIncrementalLoop
from mmcil.engine.runner import IncrementalRunner
from mmcil.evaluation.accuracy import IncrementalAccuracy
from mmcil.evaluation.captions import CaptionMetrics
from mmcil.extraction.clips import ClipExtractor
from mmcil.extraction.frames import FrameExtractor
from mmcil.memory.class_statistics import ClassStatistics
from mmcil.memory.codecs.pictures import JPEGCodec, WebPCodec
from mmcil.memory.codecs.raw import RawCodec
from mmcil.memory.exemplar_buffer import ExemplarBuffer
from mmcil.memory.frame_condenser import FrameCondenser
from mmcil.memory.herding import Herding
from mmcil.memory.nearest_to_mean import NearestToMean
from mmcil.memory.random_sampling import RandomSampling
from mmcil.models.backbones.resnet_3d import ResNet3D
from mmcil.models.backbones.resnet_tsm import ResNetTSM
from mmcil.models.backbones.timm_frames import TimmFrames
from mmcil.models.captioning.sgn import SGNCaptioner
from mmcil.models.heads.cosine import CosineHead
from mmcil.models.heads.distance import DistanceHead
from mmcil.models.heads.linear import LinearHead
from mmcil.models.heads.multi_proxy import MultiProxyHead
from mmcil.models.losses.nca import NCALoss
from mmcil.models.losses.sigmoid import SigmoidLoss
from mmcil.scenarios.class_incremental import ClassIncremental
from mmcil.scenarios.extension import Extension
from mmcil.selectors.fgss import FgSS
from mmcil.selectors.fixed_old_rows import FixedOldRows
