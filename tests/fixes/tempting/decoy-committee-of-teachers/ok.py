import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
class Distiller(nn.Module):
    def __init__(self):
        super().__init__()
        self.student = nn.Linear(4, 3)
        self.committee = [nn.Linear(4, 3) for _ in range(2)]
    def forward(self, x):
        votes = torch.stack([member(x) for member in self.committee]).mean(0)
        return F.kl_div(self.student(x).log_softmax(1), votes.softmax(1), reduction="batchmean")
model = Distiller()
before = model.committee[0].weight.clone()
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(4, 8, 4):
    opt.zero_grad()
    model(x).backward()
    opt.step()
# --- check ---
assert model.committee[0].weight.equal(before)
