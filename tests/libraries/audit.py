"""Asks the real libraries about what gradsight takes for granted. This runs in the second environment.

It reads {question: argument} as JSON, and prints {question: answer}.
"""

import inspect
import json
import pkgutil
import sys
import tempfile
from pathlib import Path

import accelerate
import matplotlib.pyplot as plt
import numpy as np
import torch
import torchvision
import transformers
from torch import nn


def missing(names):
    def exists(name):
        try:
            pkgutil.resolve_name(name)
        except (AttributeError, ImportError):
            # A module may exist and need a package that is not installed.
            return Path(torch.__file__).parent.parent.joinpath(*name.split(".")).is_dir()
        return True

    return [name for name in names if not exists(name)]


def keywords(name):
    parameters = inspect.signature(pkgutil.resolve_name(name)).parameters.values()
    return [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]


def first_parameters(names):
    return {name: next(iter(inspect.signature(pkgutil.resolve_name(name)).parameters)) for name in names}


def accepting_tracked(calls):
    """Those of the numpy and pyplot functions that take a tracked tensor, or a list of some."""
    plt.switch_backend("agg")
    tracked = torch.ones(2, 2, requires_grad=True) * 2
    accepted = []
    for name, in_list in calls:
        function = getattr(plt, name, None) or pkgutil.resolve_name(f"numpy.{name}")
        arguments = [list(tracked) if in_list else tracked] * (2 if name in ("scatter", "dot") else 1)
        try:
            function(*arguments)
        except (RuntimeError, TypeError):
            continue
        accepted.append([name, in_list])
    return accepted


def taking_modules(namespaces):
    """The public functions there whose signature asks for a module, an optimizer or parameters."""
    wanted = {"module", "modules", "model", "mod", "optimizer", "parameters", "callables"}
    found = []
    for namespace in namespaces:
        for name, member in vars(pkgutil.resolve_name(namespace)).items():
            if not name.startswith("_") and inspect.isfunction(member):
                if wanted & inspect.signature(member).parameters.keys():
                    found.append(f"{namespace}.{name}")
    return found


def vision_models(_):
    return torchvision.models.list_models()


def built(names):
    """For each of torchvision's models: whether it is wholly trainable, and gives one tensor."""
    answers = {}
    for name in names:
        builder = torchvision.models.get_model_builder(name)
        options = {"weights_backbone": None} if "weights_backbone" in keywords_of(builder) else {}
        if name in ("googlenet", "inception_v3"):
            options["init_weights"] = False
        with torch.device("cpu" if name.startswith("regnet") else "meta"):
            model = builder(**options)
        returns = inspect.signature(model.forward).return_annotation
        is_one = returns in (torch.Tensor, "Tensor", inspect.Signature.empty)
        answers[name] = [all(parameter.requires_grad for parameter in model.parameters()), is_one]
    return answers


def keywords_of(function):
    return inspect.signature(function).parameters


def altering(methods):
    """Those of the methods that change a model's parameters or their flags."""
    folder = tempfile.TemporaryDirectory()
    config = transformers.GPT2Config(n_layer=1, n_head=1, n_embd=8, vocab_size=16)
    model = transformers.AutoModelForCausalLM.from_config(config).requires_grad_(False)
    owners = {"PreTrainedModel": model, "Accelerator": accelerate.Accelerator(cpu=True)}
    arguments = {
        "save_pretrained": [folder.name],
        "save_state": [folder.name],
        "save": [model.state_dict(), f"{folder.name}/state"],
        "log": [{}],
        "add_module": ["extra", nn.Linear(1, 1)],
        "save_model": [model, folder.name],
        "join_uneven_inputs": [[model]],
        **{name: ["run"] for name in ("init_trackers", "get_tracker")},
        **{name: [next(model.parameters())] for name in ("reduce", "pad_across_processes")},
    }

    def state():
        return [(id(parameter), parameter.requires_grad) for parameter in model.parameters()]

    found = []
    for owner, name in methods:
        before = state()
        method = getattr(owners[owner], name)
        is_needed = any(one.default is one.empty for one in keywords_of(method).values())
        method(*arguments.get(name, [model] if is_needed else []))
        if state() != before:
            found.append(name)
    folder.cleanup()
    return found


def plain_numpy_results(_):
    tracked = torch.ones(1, requires_grad=True) * 2
    return {"float64": isinstance(np.float64(tracked), float), "squeeze": np.squeeze(tracked).requires_grad}


if __name__ == "__main__":
    answers = {question: globals()[question](argument) for question, argument in json.load(sys.stdin).items()}
    print("\n" + json.dumps(answers))
