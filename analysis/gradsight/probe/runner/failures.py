"""Tells what an exception means: a complaint about gradients, a lack of something, or neither."""

from __future__ import annotations

import os
import re
import traceback
from collections.abc import Container

from .protocol import Failure, SourceLine

_AUTOGRAD = re.compile(
    r"grad|backward|leaf|in-?place|inference tensor|InferenceMode|differentiated|derivative"
    r"|leaves|empty parameter list|NoneType|as parameter|is a view|given to the optimizer|can only optimize"
    r"|last update\(\)|inf checks|_scale is None|outputs must be a Tensor",
    re.IGNORECASE,
)
_NO_CUDA = re.compile(
    r"not compiled with CUDA|no CUDA GPUs|no NVIDIA driver|torch\.cuda\.\w+ not available"
    r"|not linked with support for cuda|'CUDA' backend|attribute '_cuda_|deserialize object on a CUDA"
    r"|Cannot initialize CUDA|Cannot access accelerator device",
    re.IGNORECASE,
)
_NO_DATA = re.compile(r"num_samples should be a positive|dataset not found|no such file", re.IGNORECASE)
# Compiled libraries have exception classes of their own, so only their text shows a refusal by the guard.
_REFUSED = re.compile(
    r"permission denied|operation not permitted|read-?only (file ?system|database)|access is denied"
    r"|keeps writes in its scratch|cannot be opened"
    r"|(cannot|can't|could not|couldn't|unable to|failed to) (open|(create|write|save)\b.*\b(file|director))",
    re.IGNORECASE,
)

CUDA = "CUDA"  # the lack that emulation makes up for
FILE_ACCESS = "access to a file outside the scratch folder"


def describe(error: BaseException, user_files: Container[str]) -> Failure:
    frames = [
        SourceLine(path=frame.f_code.co_filename, line=line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_code.co_filename in user_files
    ]
    lack = _lack(error)
    return Failure(
        message=message_of(error),
        frames=frames,
        lack=lack,
        autograd=not lack and is_about_gradients(message_of(error)),
    )


def is_about_gradients(message: str) -> bool:
    return bool(_AUTOGRAD.search(message))


def message_of(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:600]


def _lack(error: BaseException) -> str:
    text = message_of(error)
    if _NO_CUDA.search(text):
        return CUDA
    if isinstance(error, ImportError):
        return f"the module `{error.name}`" if error.name else "an import"
    if isinstance(error, FileNotFoundError) and error.filename:
        return f"the file `{error.filename}`"
    if isinstance(error, EOFError):
        return "input from a terminal"
    if isinstance(error, OSError) and "the probe allows no" in text:
        return "the network or another process"
    if _REFUSED.search(text) and not _NO_DATA.search(text):
        return FILE_ACCESS
    if isinstance(error, OSError):
        return "data"
    if isinstance(error, KeyError) and _raised_in(error, os.__file__):
        return f"the environment variable {error}"
    if _NO_DATA.search(text):
        return "data"
    earlier = error.__cause__ or error.__context__
    return _lack(earlier) if isinstance(earlier, OSError) else ""


def _raised_in(error: BaseException, path: str) -> bool:
    files = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]
    return files[-1:] in ([path], ["<frozen os>"])
