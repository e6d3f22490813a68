"""Libraries that the probe's parent has imported get the same stand-ins as those that a run imports."""

from gradsight.probe.options import ProbeOptions
from gradsight.probe.worker_pool import WorkerPool
from tests.libraries.environment import PYTHON
from tests.probe.bench import Bench

SAVES = """
import os, sys
assert "transformers" in sys.__dict__["modules"], "it was not imported ahead"
from transformers import LlamaConfig, LlamaForCausalLM
config = LlamaConfig(
    vocab_size=8, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1
)
LlamaForCausalLM(config).save_pretrained("saved")
LlamaForCausalLM.from_pretrained("saved")
"""


def test_a_preloaded_library_writes_to_copies(tmp_path):
    workers = WorkerPool(PYTHON, {})
    try:
        Bench(workers, tmp_path, ProbeOptions(device="cpu")).runs_whole(SAVES)
    finally:
        workers.close()
