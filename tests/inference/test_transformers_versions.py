"""Defaults follow the releases of transformers and PEFT that the project's environment has."""

import pytest

from tests.cli.project import Project

SITE = "env/lib/python3.11/site-packages"
SETUP = """\
import tempfile, torch
from peft import LoraConfig, get_peft_model
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments
base = LlamaForCausalLM(
    LlamaConfig(vocab_size=16, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2)
)
rows = [{"input_ids": row, "labels": row} for row in torch.randint(16, (4, 3))]
def train(model, trainer=Trainer, **options):
    args = TrainingArguments(tempfile.mkdtemp(), max_steps=2, use_cpu=True, report_to=[], **options)
    trainer(model, args, train_dataset=rows).train()
"""
PROGRAMS = {
    "checkpointed": "train(get_peft_model(base, LoraConfig()), gradient_checkpointing=True)",
    "checkpointed first": "base.gradient_checkpointing_enable()\ntrain(get_peft_model(base, LoraConfig()))",
    "inputs require grad": (
        "base.enable_input_require_grads()\n"
        "train(get_peft_model(base, LoraConfig()), gradient_checkpointing=True)"
    ),
    "own optimizer": (
        "class Own(Trainer):\n"
        "    def create_optimizer_and_scheduler(self, num_training_steps):\n"
        "        self.model.requires_grad_(False)\n"
        "        super().create_optimizer_and_scheduler(num_training_steps)\n"
        "train(base, Own)"
    ),
}


def rules_in(tmp_path, source, **versions):
    files = {f"{SITE}/{name}-{version}.dist-info/METADATA": "" for name, version in versions.items()}
    files |= {f"{SITE}/{name}/__init__.py": "" for name in versions}
    project = Project(tmp_path.resolve()).write({**files, "main.py": source})
    rows = project.rows("main.py", "--python", "env")
    return {(row["rule"], row["severity"]) for row in rows if row["severity"] != "hint"}


@pytest.mark.parametrize(
    ("version", "program", "rule"),
    [
        ("4.46.3", "checkpointed", "checkpoint-no-grad-input"),
        ("5.0.0", "checkpointed", None),
        ("4.46.3", "checkpointed first", None),
        ("4.46.3", "inputs require grad", None),
        ("5.0.0", "own optimizer", "everything-frozen"),
        ("5.1.0", "own optimizer", None),
    ],
)
def test_the_release_of_transformers_decides(tmp_path, version, program, rule):
    found = rules_in(tmp_path, SETUP + PROGRAMS[program], transformers=version)
    assert found == ({(rule, "error")} if rule else set())


HALF = """\
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments
model = get_peft_model(AutoModelForCausalLM.from_pretrained("base", torch_dtype=torch.float16), LoraConfig())
Trainer(model, TrainingArguments("out", fp16=True)).train()
"""


@pytest.mark.parametrize(
    ("version", "found"), [("0.11.1", {("scaler-half-parameters", "error")}), ("0.12.0", set())]
)
def test_peft_keeps_an_adapter_in_float32_since_0_12(tmp_path, version, found):
    assert rules_in(tmp_path, HALF, peft=version) == found


def test_with_peft_installed_a_checkpoint_may_hold_a_frozen_adapter(tmp_path):
    source = 'from transformers import AutoModel\nAutoModel.from_pretrained("name")()[0].numpy()\n'
    assert rules_in(tmp_path / "plain", source, transformers="5.0.0") == {("needs-detach", "error")}
    assert rules_in(tmp_path / "peft", source, peft="0.22.0") == {("needs-detach", "warning")}
