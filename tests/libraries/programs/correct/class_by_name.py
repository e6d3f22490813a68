import torch
from torch import nn
import sys

inputs = torch.randn(2, 4)
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)
    def forward(self, x):
        return self.fc(x)
model = getattr(sys.modules[__name__], "Net")()
opt = torch.optim.Adam(model.parameters())
for _ in range(3):
    loss = ((model(inputs) - inputs) ** 2).mean()
    loss.backward()
    opt.step()
    opt.zero_grad()
# --- check ---
assert any(state["exp_avg"].any() for state in opt.state.values())
