"""The model of the `Trainer` calls the hooks that the real one calls, and PEFT's fixes are verified."""

import json
import subprocess
from pathlib import Path

import pytest

from gradsight.semantics.libraries.huggingface.names import CALLBACK_HOOKS
from tests.libraries.environment import PYTHON
from tests.libraries.test_lightning import hook, hooks, modelled

DELEGATING_HOOKS = "create_optimizer training_step compute_loss prediction_step".split()
WATCHED_HOOKS = [name for name in CALLBACK_HOOKS if name not in ("on_log", "on_save")]
CLASSES = f"""
import torch
import transformers
net = torch.nn.Linear(2, 1)
rows = [{{"x": torch.ones(2), "labels": 1.0}}]
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = net
    def forward(self, x, labels):
        return {{"loss": net(x).sum(), "logits": x}}
class Watcher(transformers.TrainerCallback):{hooks("Watcher", WATCHED_HOOKS)}
class Own(transformers.{{base}}):\
{"".join(hook("Own", name, f"return super().{name}(*args, **kwargs)") for name in DELEGATING_HOOKS)}
def trainer(**options):
    args = transformers.{{arguments}}(
        "out", num_train_epochs=1, use_cpu=True, report_to=[], save_strategy="no", **options
    )
    return Own(Net(), args, train_dataset=rows, eval_dataset=rows, callbacks=[Watcher()])
"""
CALLS = {
    "train": "trainer().train()",
    "train-and-evaluate": "trainer(eval_strategy='epoch').train()",
    "evaluate": "trainer().evaluate()",
    "predict": "trainer().predict(rows)",
}
PLAIN = CLASSES.replace("{base}", "Trainer").replace("{arguments}", "TrainingArguments")
SEQ2SEQ = CLASSES.replace("{base}", "Seq2SeqTrainer").replace("{arguments}", "Seq2SeqTrainingArguments")
PROGRAMS = {name: PLAIN + call for name, call in CALLS.items()} | {"seq2seq": SEQ2SEQ + CALLS["train"]}


@pytest.fixture(scope="module")
def real():
    command = [PYTHON, "-B", str(Path(__file__).parent / "hook_recording.py")]
    done = subprocess.run(command, input=json.dumps(PROGRAMS), capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-2000:]
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", PROGRAMS)
def test_hooks_run_in_the_real_order_and_modes(name, real):
    assert list(modelled(PROGRAMS[name])) == real[name] != []


FROZEN_HEAD = """\
import torch
from peft import LoraConfig, get_peft_model
from transformers import LlamaConfig, LlamaModel
class Scorer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        sizes = dict(hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2)
        self.body, self.head = LlamaModel(LlamaConfig(vocab_size=16, **sizes)), torch.nn.Linear(8, 1)
    def forward(self, ids):
        return self.head(self.body(ids).last_hidden_state)
model = get_peft_model(Scorer(), LoraConfig(r=2, target_modules=["q_proj"]))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for ids in torch.randint(16, (3, 1, 4)):
    optimizer.zero_grad()
    model(ids).square().mean().backward()
    optimizer.step()
"""


def test_a_head_that_peft_freezes_is_added_to_modules_to_save(project):
    project.write({"train.py": FROZEN_HEAD})
    assert project.run("fix", "--python", PYTHON).returncode == 0
    assert 'target_modules=["q_proj"], modules_to_save=["head"])' in (project.root / "train.py").read_text()
