"""A skeleton of torch's classes, which jedi reads in place of torch's slow and misleading source."""

from __future__ import annotations

MODULE = "torch._outline"

_LAYERS = """
    AdaptiveAvgPool1d AdaptiveAvgPool2d AdaptiveAvgPool3d AdaptiveLogSoftmaxWithLoss AdaptiveMaxPool1d
    AdaptiveMaxPool2d AdaptiveMaxPool3d AlphaDropout AvgPool1d AvgPool2d AvgPool3d BCELoss BCEWithLogitsLoss
    BatchNorm1d BatchNorm2d BatchNorm3d Bilinear CELU CTCLoss ChannelShuffle CircularPad1d CircularPad2d
    CircularPad3d ConstantPad1d ConstantPad2d ConstantPad3d Container Conv1d Conv2d Conv3d ConvTranspose1d
    ConvTranspose2d ConvTranspose3d CosineEmbeddingLoss CosineSimilarity CrossEntropyLoss CrossMapLRN2d
    DataParallel DistributedDataParallel Dropout Dropout1d Dropout2d Dropout3d ELU Embedding EmbeddingBag
    FeatureAlphaDropout Flatten Fold FractionalMaxPool2d FractionalMaxPool3d GELU GLU GRU GRUCell
    GaussianNLLLoss GroupNorm Hardshrink Hardsigmoid Hardswish Hardtanh HingeEmbeddingLoss HuberLoss
    Identity InstanceNorm1d InstanceNorm2d InstanceNorm3d KLDivLoss L1Loss LPPool1d LPPool2d LPPool3d LSTM
    LSTMCell LayerNorm LazyBatchNorm1d LazyBatchNorm2d LazyBatchNorm3d LazyConv1d LazyConv2d LazyConv3d
    LazyConvTranspose1d LazyConvTranspose2d LazyConvTranspose3d LazyInstanceNorm1d LazyInstanceNorm2d
    LazyInstanceNorm3d LazyLinear LeakyReLU Linear LinearCrossEntropyLoss LocalResponseNorm LogSigmoid
    LogSoftmax MSELoss MarginRankingLoss MaxPool1d MaxPool2d MaxPool3d MaxUnpool1d MaxUnpool2d MaxUnpool3d
    Mish ModuleDict ModuleList MultiLabelMarginLoss MultiLabelSoftMarginLoss MultiMarginLoss
    MultiheadAttention NLLLoss NLLLoss2d PReLU PairwiseDistance ParameterDict ParameterList PixelShuffle
    PixelUnshuffle PoissonNLLLoss RMSNorm RNN RNNBase RNNCell RNNCellBase RReLU ReLU ReLU6 ReflectionPad1d
    ReflectionPad2d ReflectionPad3d ReplicationPad1d ReplicationPad2d ReplicationPad3d SELU Sequential SiLU
    Sigmoid SmoothL1Loss SoftMarginLoss Softmax Softmax2d Softmin Softplus Softshrink Softsign SyncBatchNorm
    Tanh Tanhshrink Threshold Transformer TransformerDecoder TransformerDecoderLayer TransformerEncoder
    TransformerEncoderLayer TripletMarginLoss TripletMarginWithDistanceLoss Unflatten Unfold Upsample
    UpsamplingBilinear2d UpsamplingNearest2d ZeroPad1d ZeroPad2d ZeroPad3d _BatchNorm _ConvNd _InstanceNorm
    _Loss _NormBase _WeightedLoss
"""
_OPTIMIZERS = """
    ASGD Adadelta Adafactor Adagrad Adam AdamW Adamax LBFGS Muon NAdam RAdam RMSprop Rprop SGD SparseAdam
"""
_DATASETS = "ChainDataset ConcatDataset IterableDataset StackDataset Subset TensorDataset"

# (where users find them, their base, the classes)
_FAMILIES = (
    ("torch", "", "Tensor"),
    ("torch.nn", "Tensor", "Parameter"),
    ("torch.nn", "", "Module"),
    ("torch.nn", "Module", _LAYERS),
    ("torch.optim", "", "Optimizer"),
    ("torch.optim", "Optimizer", _OPTIMIZERS),
    ("torch.optim.lr_scheduler", "", "LRScheduler"),
    ("torch.optim.lr_scheduler", "LRScheduler", "_LRScheduler LambdaLR"),
    ("torch.autograd", "", "Function"),
    ("torch.utils.data", "", "DataLoader Dataset"),
    ("torch.utils.data", "Dataset", _DATASETS),
)
PUBLIC_NAMES = {name: f"{home}.{name}" for home, _, names in _FAMILIES for name in names.split()}

_SUBMODULES = {
    "torch": "autograd nn optim utils",
    "torch.autograd": "function",
    "torch.nn": "modules parallel parameter",
    "torch.nn.modules": "batchnorm container conv instancenorm linear loss module",
    "torch.optim": "lr_scheduler optimizer",
    "torch.utils": "data",
    "torch.utils.data": "dataloader dataset",
}


def source_of(module: str) -> str:
    """Every module of torch offers all the classes, so that any way to import one finds it."""
    if module == MODULE:
        return "".join(
            f"class {name}({base}): ...\n" for _, base, names in _FAMILIES for name in names.split()
        )
    children = (f"import {module}.{name} as {name}\n" for name in _SUBMODULES.get(module, "").split())
    return f"from {MODULE} import *\n{''.join(children)}"
