import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.online, self.slow = nn.Linear(4, 3), nn.Linear(4, 3)
    @torch.no_grad()
    def aim(self, x):
        return self.slow(x)
    def forward(self, x):
        return -F.cosine_similarity(self.online(x), self.aim(x + 0.1)).mean()
pair = Pair()
before = pair.slow.weight.clone()
opt = torch.optim.SGD(pair.parameters(), lr=0.1)
for x in torch.randn(4, 8, 4):
    opt.zero_grad()
    pair(x).backward()
    opt.step()
# --- check ---
assert pair.slow.weight.equal(before)
