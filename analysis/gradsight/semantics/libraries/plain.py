"""Libraries that neither change gradient state nor give back a tracked tensor."""

from __future__ import annotations

from gradsight.model.values import Kind, Value
from gradsight.semantics.escapes import plain_result
from gradsight.semantics.host import Arguments, Host, unknown
from gradsight.semantics.registry import function, package


@package(
    *"os sys time datetime re json logging pathlib glob shutil warnings string csv io".split(),
    *"hashlib subprocess".split(),
    *"platform tempfile textwrap pprint uuid gc traceback urllib zipfile tarfile gzip socket struct".split(),
    *"statistics unicodedata inspect typing numbers fnmatch timeit codecs errno signal base64".split(),
    *"scipy pandas PIL cv2 skimage imageio seaborn h5py yaml toml requests nltk spacy rich loguru".split(),
    *"wandb tensorboardX mlflow comet_ml neptune visdom torchsummary torchinfo torchviz IPython".split(),
    *"torch.utils.tensorboard torch.profiler torch.autograd.profiler torch.backends torch.cuda".split(),
    *"torch.save torch.Generator torch.random torch.onnx torch.finfo torch.iinfo torch._assert".split(),
    *"torch.autograd.set_detect_anomaly torch.autograd.detect_anomaly torch.nn.attention".split(),
    *"torch.distributed.init_process_group torch.distributed.destroy_process_group".split(),
    *"torch.distributed.barrier torch.distributed.get_rank torch.distributed.get_world_size".split(),
    *"torch.distributed.is_initialized torch.distributed.is_available torch.accelerator".split(),
    *"torch.distributed.all_reduce torch.distributed.broadcast torch.distributed.all_gather".split(),
    *"torch.set_printoptions torch.set_float32_matmul_precision pickle.dump pickle.dumps".split(),
)
def _plain(cx: Host, name: str, arguments: Arguments) -> Value:
    return plain_result(cx, name, arguments.values())


@package("sklearn", "gym", "datasets", "torchtext", "torchaudio.load", "torchaudio.datasets", "librosa")
def _data(cx: Host, name: str, arguments: Arguments) -> Value:
    return plain_result(cx, name, arguments.values(), Kind.BATCH if name[0] != "g" else Kind.PLAIN)


@function("torch.load", "pickle.load", "pickle.loads")
def _load(cx: Host, arguments: Arguments) -> Value:
    return unknown(cx, "it is loaded from a file")
