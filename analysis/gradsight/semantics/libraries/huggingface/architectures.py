"""What the name of a class in transformers says about its model."""

from __future__ import annotations

import re
from functools import cache
from typing import Final, NamedTuple

from gradsight.trace.tri import Tri

ARCHITECTURE: Final = re.compile(
    r"(?!TF|Flax|DataCollator|\w*(?:PreTrainedModel|Output|OutputWith\w+|Config|Loss)$)"
    r"(?P<family>[A-Z]\w*?)(?P<task>(?:LMHead|DoubleHeads)?Model(?:With\w+|For[A-Z]\w+)?|For[A-Z]\w+)"
)
POOLED: Final = frozenset("Bert Roberta XLMRoberta Camembert MPNet Ernie Esm ViT DeiT".split())
UNTIED: Final = frozenset("Llama Mistral Mixtral Qwen2 Qwen3 Phi Phi3".split())  # unless the config ties them
TEXT: Final = (
    (POOLED - {"ViT", "DeiT"})
    | UNTIED
    | frozenset("GPT2 GPTNeoX OPT Gemma Gemma2 DistilBert Electra Albert DebertaV2 T5 Bart CLIPText".split())
)
VISION: Final = frozenset("ViT DeiT Swin Dinov2 CLIPVision".split())
_TEXT_TASKS: Final = (
    *("CausalLM", "MaskedLM", "Seq2SeqLM", "LMHeadModel"),
    *("ForTokenClassification", "ForQuestionAnswering", "ForMultipleChoice"),
)
_LABELLING_TASKS: Final = ("ForSequenceClassification", "ForTokenClassification", "ForImageClassification")


class Architecture(NamedTuple):
    family: str  # "Bert"; "Auto" where a checkpoint decides
    task: str  # "Model", "ForCausalLM"

    @property
    def reads_text(self) -> Tri:
        """Whether its main input is `input_ids`."""
        if self.family in VISION or self.task.endswith("ForImageClassification"):
            return False
        is_auto_classifier = self.family == "Auto" and self.task.endswith("ForSequenceClassification")
        return self.family in TEXT or self.task.endswith(_TEXT_TASKS) or is_auto_classifier or None

    @property
    def token_table(self) -> str:
        """The name of the embeddings' weight, where that is the only parameter before the layers."""
        if self.family not in UNTIED or not (
            self.task == "Model" or self.is_language_model or self.has_classifier
        ):
            return ""
        return "embed_tokens.weight" if self.task == "Model" else "model.embed_tokens.weight"

    @property
    def has_pooler(self) -> bool:
        return self.task == "Model" and self.family in POOLED

    @property
    def has_classifier(self) -> bool:
        return self.task.endswith(_LABELLING_TASKS) and self.family not in ("CLIP", "Siglip")

    @property
    def is_language_model(self) -> bool:
        return self.task.endswith(("ForCausalLM", "LMHeadModel"))


@cache
def architecture_of(class_name: str) -> Architecture | None:
    found = ARCHITECTURE.fullmatch(class_name)
    return Architecture(found["family"], found["task"]) if found else None
