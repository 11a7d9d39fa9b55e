"""The types that a checkpoint from someone else may have built, each by its registered name.

A name belongs here once its arguments have been read for anything that imports, unpickles, opens,
writes or fetches. ``vetting`` holds in the arguments that do, so a new one needs a rule there.
"""

_OWN = """
    IncrementalRunner TaskIncrementalLoop ClassIncremental Extension
    VideoList CaptionList VideoInit VideoDecode OrderedDecode FiveCrop LoadFeatures
    PackCaptionInputs IncrementalAccuracy CaptionMetrics
    ResNetTSM ResNet3D TimmFrames VideoTextEncoder SGNCaptioner RetrievalCaptioner
    CosineHead DistanceHead LinearHead MultiProxyHead RidgeHead WhitenedMeansHead
    NCALoss SigmoidLoss
    ClipExtractor EncoderExtractor FrameExtractor XCLIPExtractor
    ActivationMapDistiller AlignmentStyle EWC FrameOrthogonality LessForget LwF MarginRanking
    OutputContrast PODDistiller SigmoidDistiller TimeChannelDistiller
    FgSS FixedLayers FixedOldRows
    ClassStatistics FeatureMemory ExemplarBuffer FrameCondenser
    Herding NearestToMean RandomSampling
    JPEGCodec RawCodec ScaledCodec WebPCodec
    AdapterRecognizer BiC Calibrator DarkExperience WeightAligning
"""
OWN = frozenset(_OWN.split())

# These read weights only through `pretrained` and `init_cfg`, or in `init_weights`, which a model
# from a checkpoint never runs. OmniResNet is absent, since it unpickles `pretrain_2d` when built.
_MODELS = """
    Recognizer2D Recognizer3D ActionDataPreprocessor BaseDataPreprocessor ImgDataPreprocessor
    C2D C3D MViT MobileNetV2 MobileNetV2TSM ResNet ResNet2Plus1d ResNet3d ResNet3dCSN
    ResNet3dSlowFast ResNet3dSlowOnly ResNetTIN ResNetTSM SwinTransformer3D TANet TimeSformer
    UniFormer UniFormerV2 VisionTransformer X3D TPN
    BCELossWithLogits CBFocalLoss CrossEntropyLoss NLLLoss
    CutmixBlending MixupBlending RandomBatchAugment
"""
_LAYERS = """
    Conv Conv1d Conv2d Conv3d Conv2plus1d Conv2dAdaptivePadding ConvAWS ConvWS ConvModule
    ConvTranspose2d ConvTranspose3d deconv deconv3d
    BN BN1d BN2d BN3d SyncBN SubBatchNorm3D GN IN IN1d IN2d IN3d LN
    Clamp Clip ELU GELU HSigmoid HSwish LeakyReLU PReLU RReLU ReLU ReLU6 SiLU Sigmoid Swish Tanh
    Dropout DropPath bilinear nearest pixel_shuffle reflect replicate zero
    ContextBlock GeneralizedAttention NonLocal2d
    BaseTransformerLayer TransformerLayerSequence MultiheadAttention FFN FFNWithNorm
    DividedSpatialAttentionWithNorm DividedTemporalAttentionWithNorm
"""
# The readers open the listed video alone. ImgAug is absent, since one of its augmenters writes.
_DATA = """
    VideoDataset RawframeDataset DefaultSampler
    DecordInit DecordDecode OpenCVInit OpenCVDecode PyAVInit PyAVDecode PIMSInit PIMSDecode
    RawFrameDecode SampleFrames DenseSampleFrames UniformSample UniformSampleFrames
    CenterCrop MultiScaleCrop RandomCrop RandomResizedCrop TenCrop ThreeCrop Pad
    Resize RandomResize RandomChoiceResize RandomRescale Fuse Flip RandomFlip
    ColorJitter RandomErasing RandomGrayscale Normalize TorchVisionWrapper PytorchVideoWrapper
    Compose KeyMapper RandomApply RandomChoice TransformBroadcaster
    FormatShape ToTensor Transpose PackActionInputs
"""
_OPTIMIZATION = """
    OptimWrapper AmpOptimWrapper DefaultOptimWrapperConstructor TSMOptimWrapperConstructor
    LearningRateDecayOptimizerConstructor SwinOptimWrapperConstructor
    ASGD Adadelta Adafactor TorchAdafactor Adagrad Adam AdamW Adamax LBFGS Muon NAdam RAdam RMSprop
    Rprop SGD SparseAdam ZeroRedundancyOptimizer
    ConstantLR ConstantMomentum ConstantParamScheduler
    CosineAnnealingLR CosineAnnealingMomentum CosineAnnealingParamScheduler
    CosineRestartLR CosineRestartMomentum CosineRestartParamScheduler
    ExponentialLR ExponentialMomentum ExponentialParamScheduler
    LinearLR LinearMomentum LinearParamScheduler
    MultiStepLR MultiStepMomentum MultiStepParamScheduler OneCycleLR OneCycleParamScheduler
    PolyLR PolyMomentum PolyParamScheduler StepLR StepMomentum StepParamScheduler
    ReduceOnPlateauLR ReduceOnPlateauMomentum ReduceOnPlateauParamScheduler
"""
# These write into the run's own folder, once their stored places are dropped.
_RUNTIME = """
    AccMetric ValLoop TestLoop LogProcessor
    CheckpointHook DistSamplerSeedHook EmptyCacheHook IterTimerHook LoggerHook ParamSchedulerHook
    EarlyStoppingHook RuntimeInfoHook SyncBuffersHook
    ActionVisualizer Visualizer LocalVisBackend TensorboardVisBackend
"""
UPSTREAM = frozenset(f'{_MODELS}{_LAYERS}{_DATA}{_OPTIMIZATION}{_RUNTIME}'.split())

# These hand their other arguments to timm or transformers, where text can name a file or a
# repository of code. So only the arguments here may be text.
TEXT_ARGUMENTS = dict(
    TimmFrames={'model', 'pretrained', 'global_pool', 'act_layer', 'norm_layer'},
    XCLIPExtractor={'pretrained', 'hidden_act'},
)
