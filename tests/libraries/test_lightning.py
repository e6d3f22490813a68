"""The model of Lightning calls the hooks that the real one calls, in its order and in its modes."""

import json
import subprocess
from pathlib import Path

import pytest

from gradsight.semantics.libraries.lightning import SHARED_HOOKS
from gradsight.trace.events import GradRead
from tests.harness.traces import top_level_trace
from tests.libraries.environment import PYTHON

OWN_HOOKS = "setup teardown prepare_data configure_model configure_callbacks".split()
DELEGATING_HOOKS = """backward optimizer_zero_grad configure_gradient_clipping on_validation_model_zero_grad
on_validation_model_eval on_test_model_eval on_predict_model_eval on_before_batch_transfer
transfer_batch_to_device on_after_batch_transfer""".split()
STAGES = "training validation test predict".split()
CALLBACK_HOOKS = "setup teardown on_sanity_check_start on_sanity_check_end".split()


def hook(owner, name, rest="pass"):
    return f"""
    def {name}(self, *args, **kwargs):
        print("{owner}.{name}", net.weight.grad)
        {rest}"""


def hooks(owner, names):
    return "".join(hook(owner, name) for name in names if "checkpoint" not in name)


CLASSES = f"""
import torch
import {{package}} as L
net = torch.nn.Linear(2, 1)
loader = torch.utils.data.DataLoader(torch.ones(1, 2))
class Watcher(L.Callback):{hooks("Watcher", [*SHARED_HOOKS, *CALLBACK_HOOKS])}
class Data(L.LightningDataModule):{hooks("Data", ["prepare_data", "setup", "teardown"])}
    def train_dataloader(self): return loader
    def val_dataloader(self): return loader
    def test_dataloader(self): return loader
class Task(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = net{hooks("Task", [*SHARED_HOOKS, *OWN_HOOKS])}\
{"".join(hook("Task", name, f"return super().{name}(*args, **kwargs)") for name in DELEGATING_HOOKS)}\
{"".join(hook("Task", f"{stage}_step", "return net(args[0]).sum()") for stage in STAGES)}\
{hook("Task", "configure_optimizers", "return torch.optim.SGD(net.parameters(), lr=0.1)")}
class Stepping(Task):{hook("Stepping", "optimizer_step", "super().optimizer_step(*args, **kwargs)")}
class Manual(Task):
    automatic_optimization = False
    def training_step(self, batch, index):
        optimizer = self.optimizers()
        optimizer.zero_grad()
        self.manual_backward(net(batch).sum())
        optimizer.step()
def trainer(**options):
    return L.Trainer(
        max_epochs=1, logger=False, enable_checkpointing=False, enable_progress_bar=False, accelerator="cpu",
        callbacks=[Watcher()], **options,
    )
"""
CALLS = {
    "fit": "trainer().fit(Task(), loader, loader)",
    "fit-alone": "trainer().fit(Task(), loader)",
    "fit-with-data-module": "trainer(num_sanity_val_steps=0).fit(Task(), Data())",
    "fit-mixed": "trainer(precision='bf16-mixed').fit(Task(), loader, loader)",
    "fit-manual": "trainer().fit(Manual(), loader)",
    "fit-own-step": "trainer().fit(Stepping(), loader)",
    "validate": "trainer().validate(Task(), loader)",
    "test": "trainer().test(Task(), datamodule=Data())",
    "test-without-inference": "trainer(inference_mode=False).test(Task(), loader)",
    "predict": "trainer().predict(Task(), loader)",
    "fit-then-test": "one, task = trainer(), Task()\none.fit(task, loader)\none.test(task, loader)",
}
PROGRAMS = {name: CLASSES.format(package="lightning") + call for name, call in CALLS.items()}
PROGRAMS["pytorch_lightning"] = CLASSES.format(package="pytorch_lightning") + CALLS["fit"]


@pytest.fixture(scope="module")
def real():
    command = [PYTHON, "-B", str(Path(__file__).parent / "hook_recording.py")]
    done = subprocess.run(command, input=json.dumps(PROGRAMS), capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-2000:]
    return json.loads(done.stdout)


def modelled(source):
    """The real loaders have one batch, so only the first pass of each loop is compared."""
    for read in top_level_trace(source).of(GradRead):
        if all(one.number == 0 for one in read.at.passes()):
            mode = read.at.mode
            yield [read.at.frame.name, mode.enabled, mode.inference, mode.autocast, read.grad.present]


@pytest.mark.parametrize("name", PROGRAMS)
def test_hooks_run_in_the_real_order_and_modes(name, real):
    assert list(modelled(PROGRAMS[name])) == real[name] != []
