import torch
from transformers import AutoModelForCausalLM, LlamaConfig
from torch import nn
from peft import LoraConfig

config = LlamaConfig(vocab_size=64, hidden_size=16, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2)
ids = torch.tensor([[1, 2, 3]])
class Scorer(nn.Module):
    def __init__(self, adapter):
        super().__init__()
        self.lm = AutoModelForCausalLM.from_config(config)
        self.lm.requires_grad_(False)
        self.lm.add_adapter(adapter)
    def forward(self, ids):
        return self.lm(ids).logits.mean()
model = Scorer(LoraConfig(r=2, target_modules=["v_proj"]))
opt = torch.optim.Adam(model.parameters())
for _ in range(3):
    loss = model(ids)
    loss.backward()
    opt.step()
    opt.zero_grad()
# --- check ---
assert any(state["exp_avg"].any() for state in opt.state.values())
