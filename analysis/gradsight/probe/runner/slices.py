"""Runs the part of a program that can run here. What cannot is skipped, and its results are placeholders.

All that can run does run, in order, so no mutation through an alias is lost.
"""

from __future__ import annotations

import argparse
import functools
import inspect
import sys
import traceback
from typing import Any, Callable

import torch.utils.data
from torch import nn

from gradsight.recorder.interception import Interceptor
from gradsight.recorder.session import Recorder

from . import failures
from .loader import Loader
from .placeholders import Placeholder, holds_placeholder
from .protocol import Guess, Skip, SourceLine
from .stand_ins import Network, StandIns
from .synthesis import real_tensors, with_tensors

_MOST_SKIPS = 200
_FROM_DATA = ("tensor", "as_tensor", "asarray", "from_numpy", "Variable")
_FROM_SIZES = ("zeros", "ones", "empty", "rand", "randn", "full", "eye", "arange", "randint", "randperm")


class Slice:
    def __init__(self, guess: Guess, loader: Loader, recorder: Recorder, note: Callable[[str], None]) -> None:
        self.world = StandIns(guess, note)
        self.skips: list[Skip] = []
        self.batch_sizes: list[int] = []
        self._loader, self._recorder, self._note = loader, recorder, note
        self._refused: BaseException | None = None

    def install(self, hooks: Any) -> None:
        vars(hooks).update(skip=self._skip, placeholder=self._placeholder, adapt=self._adapt)
        module: Any = nn.Module
        call, for_layer = module.__call__, self.world.synthesizer.for_layer
        module.__call__ = lambda layer, /, *args, **kwargs: call(layer, *for_layer(layer, args), **kwargs)
        loader: Any = torch.utils.data.DataLoader
        iterate = loader.__iter__
        loader.__iter__ = lambda loader: self._batches(loader) or iterate(loader)
        parser: Any = argparse.ArgumentParser
        parse = parser.parse_known_args
        parser.parse_known_args = lambda parser, *args, **kwargs: self._parse(parser, parse, *args, **kwargs)

    def _batches(self, loader: Any) -> Any:
        """Placeholder batches if the loader's data set holds placeholders, else None."""
        try:
            is_placeholder = holds_placeholder(next(iter(loader.dataset), None))
        except Exception as error:
            is_placeholder = not failures.is_about_gradients(failures.message_of(error))
        return self.world.placeholder().batches_() if is_placeholder else None

    def _placeholder(self, name: str = "", scope: dict[str, Any] | None = None) -> Any:
        return scope[name] if scope and name in scope else self.world.placeholder(name)

    def _skip(self) -> bool:
        """Whether to go on without the statement that has just raised."""
        error = sys.exc_info()[1]
        if error is None or error is self._refused:
            return False
        failure = failures.describe(error, self._loader.files)
        if failure["lack"] == failures.CUDA or not (failure["lack"] or self._is_incidental(error)):
            self._refused = error
            return False
        frame = sys._getframe(1)
        place = (
            failure["frames"][0] if failure["frames"] else SourceLine(path=frame.f_code.co_filename, line=0)
        )
        if len(self.skips) < _MOST_SKIPS and all(skip["place"] != place for skip in self.skips):
            self.skips.append(Skip(failure=failure, place=place, backwards=self._recorder.backward.attempts))
        if failure["lack"]:
            self._note(f"goes without {failure['lack']}")
        return True

    def _is_incidental(self, error: BaseException) -> bool:
        """Whether the error comes from placeholder data, not from the tested code or a wrong guess."""
        failure = failures.describe(error, self._loader.files)
        if any(frame["line"] in self._loader.lines_that_matter(frame["path"]) for frame in failure["frames"]):
            return False
        if "Placeholder" in failure["message"] or isinstance(error, AssertionError):
            return True
        files = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]
        in_torch_call = bool(self._recorder.modules.running) or inspect.getfile(Interceptor) in files
        if self._recorder.backward.attempts and not torch.is_grad_enabled():
            in_torch_call = False  # the guesses suit training; evaluation may want other sizes
        return not (failure["autograd"] or in_torch_call or isinstance(error, MemoryError))

    def _parse(self, parser: Any, real: Any, args: Any = None, namespace: Any = None) -> Any:
        """Parses the command line. A missing required option gets its first choice or a placeholder."""
        needed = [action for action in parser._actions if action.required]
        for action in needed:
            action.required = False
        options, rest = real(parser, args, namespace)
        for action in needed:
            if getattr(options, action.dest, None) is None:
                self._note(f"a value stands in for the option `{action.dest}`")
                simple = {int: self.world.count, float: 0.01}.get(action.type, self.world.placeholder())
                setattr(options, action.dest, next(iter(action.choices or ()), simple))
        sizes = (value for name, value in vars(options).items() if "batch" in name.lower())
        self.batch_sizes += [size for size in sizes if type(size) is int]
        return options, rest

    def _adapt(self, function: Any) -> Any:
        """Wraps the callables of torch and other packages that take no placeholder by themselves."""
        if isinstance(function, (Placeholder, nn.Module)):
            return function
        owner = getattr(function, "__self__", None)
        module = str(getattr(function, "__module__", None) or type(owner).__module__)
        if module in self._loader.modules or module.partition(".")[0] not in ("torch", "numpy"):
            return function
        return functools.partial(self._call, function, module)

    def _call(self, function: Any, module: str, /, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = with_tensors((args, kwargs))
        if not holds_placeholder([args, kwargs]):
            return function(*args, **kwargs)
        name = getattr(function, "__name__", "")
        if isinstance(function, type) and issubclass(function, nn.Module):
            return self._layer(function, args, kwargs)
        if function is torch.compile:
            return self._compile(args, kwargs)
        if "grad_scaler" in module and name in ("step", "unscale_") and args:
            return function(self.world.optimizer())
        if module.startswith("torch.optim"):
            options = {key: value for key, value in kwargs.items() if not holds_placeholder(value)}
            rates = [0.01 if isinstance(arg, Placeholder) else arg for arg in args[1:2]]
            return function(*args[:1], *rates, **{**options, **({"lr": 0.01} if "lr" in kwargs else {})})
        if module.startswith("torch.utils.data") and type(kwargs.get("batch_size")) is int:
            self.batch_sizes.append(kwargs["batch_size"])
        if function is nn.Parameter and args and isinstance(args[0], Placeholder):
            return function(torch.rand(self.world.count), *args[1:], **kwargs)
        is_sized = name in _FROM_SIZES or (name.endswith("Tensor") and len(args) > 1)
        if module.startswith("torch") and is_sized:
            options = {key: value for key, value in kwargs.items() if not isinstance(value, Placeholder)}
            return function(*self._sized(args), **self._sized(options))
        if name in _FROM_DATA or name.endswith("Tensor"):
            result = self.world.placeholder()
            result.requires_grad = kwargs.get("requires_grad")
            return result
        if module.startswith(("numpy", "torch.utils.data")) or not real_tensors([args, kwargs]):
            return self.world.placeholder()
        return function(*args, **kwargs)

    def _compile(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The stand-in for a placeholder model is compiled too, so that the compiler's limits still count."""
        options = {key: value for key, value in kwargs.items() if not holds_placeholder(value)}
        if not args or not isinstance(args[0], Placeholder):
            return torch.compile(*args, **options)
        args[0].network_ = torch.compile(self.world.network(args[0]), **options)
        return args[0]

    def _sized(self, value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)(map(self._sized, value))
        if type(value) is dict:
            return {key: self._sized(item) for key, item in value.items()}
        return int(value) if isinstance(value, Placeholder) else value

    def _layer(self, kind: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if issubclass(kind, nn.Sequential):
            return kind(*[Network(self.world.count) if isinstance(arg, Placeholder) else arg for arg in args])
        is_ddp = issubclass(kind, nn.parallel.DistributedDataParallel)
        if issubclass(kind, nn.DataParallel) or (is_ddp and isinstance(args[0], Placeholder)):
            return args[0]
        if is_ddp and isinstance(kwargs.get("find_unused_parameters"), Placeholder):
            kwargs["find_unused_parameters"] = True
        signature = inspect.signature(kind)
        bound = signature.bind(*args, **kwargs)
        for name, value in bound.arguments.items():
            default = signature.parameters[name].default
            has_default = isinstance(value, Placeholder) and default is not inspect.Parameter.empty
            bound.arguments[name] = default if has_default else self._sized(value)
        return kind(*bound.args, **bound.kwargs)
