"""Libraries that know nothing of gradients, and the parts of torch that leave them alone."""

from __future__ import annotations

from typing import Final

from gradsight.domain.values import Kind, Value
from gradsight.semantics.host import Arguments, Host, unknown
from gradsight.semantics.plain_calls import is_callback, is_used, library_result, report_result
from gradsight.semantics.registry import function, package

# Their results never hold what they are given.
REPORTING: Final = (
    *"os time datetime re json logging pathlib glob shutil warnings string csv io hashlib".split(),
    *"subprocess platform tempfile textwrap pprint uuid traceback urllib zipfile tarfile gzip socket".split(),
    *"struct unicodedata fnmatch timeit codecs errno signal base64 pickle.dump pickle.dumps".split(),
    *"torchsummary torchinfo torchviz tensorboardX torch.utils.tensorboard torch.save".split(),
    *"torch.onnx.export html secrets getpass resource psutil GPUtil pynvml humanize".split(),
)
GENERAL: Final = (
    *"sys gc inspect typing numbers statistics".split(),
    *"scipy pandas PIL cv2 skimage imageio seaborn h5py yaml toml requests nltk spacy rich loguru".split(),
    *"wandb mlflow comet_ml neptune visdom IPython gym".split(),
    *"torch.profiler torch.autograd.profiler torch.backends torch.cuda torch.accelerator".split(),
    *"torch.Generator torch.random torch.finfo torch.iinfo torch._assert".split(),
    *"torch.autograd.set_detect_anomaly torch.autograd.detect_anomaly".split(),
    *"torch.nn.attention.sdpa_kernel torch.set_printoptions torch.set_float32_matmul_precision".split(),
    *(f"torch.distributed.{name}" for name in "init_process_group destroy_process_group barrier".split()),
    *(f"torch.distributed.{name}" for name in "get_rank get_world_size is_initialized is_available".split()),
)
COLLECTIVES: Final = tuple(f"torch.distributed.{name}" for name in ("all_reduce", "broadcast"))
DATA: Final = ("sklearn", "datasets", "torchtext", "torchaudio.load", "torchaudio.datasets", "librosa")
# Names inside those packages that give models or tracked tensors, or that run a backward.
EXCEPTIONS: Final = (
    *"gc.get_objects gc.get_referrers gc.get_referents sys._getframe inspect.currentframe".split(),
    *"inspect.stack pandas.read_pickle mlflow.pytorch torchtext.models torchtext.nn".split(),
    *"torch.cuda.amp torch.cuda.comm torch.cuda.graphs torch.cuda.graph torch.cuda.CUDAGraph".split(),
    "torch.cuda.make_graphed_callables",
)

package(*EXCEPTIONS)(lambda *_: None)


def _decorates(cx: Host, arguments: Arguments) -> bool:
    return is_used(cx) and len(arguments.values()) == 1 and is_callback(arguments.values()[0])


def _register(names: tuple[str, ...], reports: bool, kind: Kind = Kind.PLAIN) -> None:
    @package(*names)
    def call(cx: Host, name: str, arguments: Arguments) -> Value | None:
        if arguments.positional and _decorates(cx, arguments):
            return None
        return (report_result if reports else library_result)(cx, name, arguments.values(), kind)


_register(REPORTING + COLLECTIVES, reports=True)
_register(GENERAL, reports=False)
_register(DATA, reports=False, kind=Kind.BATCH)


@function("torch.load", "pickle.load", "pickle.loads")
def _load(cx: Host, arguments: Arguments) -> Value:
    loaded = unknown(cx, "it is loaded from a file")
    loaded.is_new = True
    return loaded
