import torch
from transformers import AutoModelForCausalLM, LlamaConfig

config = LlamaConfig(vocab_size=64, hidden_size=16, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2)
ids = torch.tensor([[1, 2, 3]])
model = AutoModelForCausalLM.from_config(config)
for _, p in zip(range(3), model.parameters()):
    p.requires_grad = False
opt = torch.optim.Adam(model.parameters())
for _ in range(3):
    loss = model(input_ids=ids, labels=ids).loss
    loss.backward()
    opt.step()
    opt.zero_grad()
# --- check ---
assert any(state["exp_avg"].any() for state in opt.state.values())
