import torch
from torch import nn

inputs = torch.randn(2, 4)
class Lazy(nn.Module):
    def __init__(self):
        super().__init__()
        self.w = nn.UninitializedParameter()
        self.shift = nn.Buffer(torch.zeros(4))
    def forward(self, x):
        return x * self.w + self.shift
model = Lazy()
model.w.materialize((4,))
nn.init.ones_(model.w)
opt = torch.optim.Adam(model.parameters())
for _ in range(3):
    loss = model(inputs).pow(2).mean()
    loss.backward()
    opt.step()
    opt.zero_grad()
# --- check ---
assert any(state["exp_avg"].any() for state in opt.state.values())
