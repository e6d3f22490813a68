import copy
import torch
from torch import nn
import torch.nn.functional as F

class Trainer:
    def __init__(self, model, microbatches=1):
        self.model, self.microbatches = model, microbatches
        self.opt = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.5)

    def fit(self, batches):
        for x, y in batches:
            for part_x, part_y in zip(x.chunk(self.microbatches), y.chunk(self.microbatches)):
                loss = F.mse_loss(self.model(part_x), part_y) / self.microbatches
                loss.backward()
            self.opt.step()
            self.opt.zero_grad()

torch.manual_seed(0)
data = [(x, x.sum(1, keepdim=True)) for x in torch.randn(6, 8, 3)]
model = nn.Linear(3, 1)
Trainer(model).fit(data)
# --- check ---
def _same(got, want, atol=1e-5):
    got, want = ([t for m in side for t in (m.parameters() if isinstance(m, torch.nn.Module) else [m])] for side in (got, want))
    assert len(got) == len(want)
    for a, b in zip(got, want):
        assert torch.allclose(a, b, rtol=0, atol=atol), (a - b).abs().max()
torch.manual_seed(0)
torch.randn(6, 8, 3)
twin = nn.Linear(3, 1)
split = copy.deepcopy(twin)
Trainer(split, microbatches=4).fit(data)
twin_opt = torch.optim.SGD(twin.parameters(), lr=0.1, momentum=0.5)
for x, y in data:
    twin_opt.zero_grad()
    (twin(x) - y).pow(2).mean().backward()
    twin_opt.step()
_same([model, split], [twin, twin])
