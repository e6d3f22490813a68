import torch
from transformers import AutoModelForCausalLM, LlamaConfig
from torch import nn

config = LlamaConfig(vocab_size=64, hidden_size=16, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2)
ids = torch.tensor([[1, 2, 3]])
model = AutoModelForCausalLM.from_config(config)
model.requires_grad_(False)
for name, module in list(model.named_modules()):
    if isinstance(module, nn.Linear) and "v_proj" in name:
        path, _, last = name.rpartition(".")
        parent = model
        for step in path.split("."):
            parent = getattr(parent, step)
        setattr(parent, last, nn.Linear(16, 16))
opt = torch.optim.Adam(model.parameters())
for _ in range(3):
    loss = model(input_ids=ids, labels=ids).loss
    loss.backward()
    opt.step()
    opt.zero_grad()
# --- check ---
assert any(state["exp_avg"].any() for state in opt.state.values())
