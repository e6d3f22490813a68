import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
data = torch.randn(8, 4, 3)
def train(every=1):
    torch.manual_seed(1)
    net = nn.Linear(3, 1)
    opt = torch.optim.SGD(net.parameters(), lr=0.1)
    for i, x in enumerate(data, 1):
        loss = net(x).square().mean() / every
        loss.backward()
        if i % every:
            continue
        opt.step()
        opt.zero_grad()
    return net
train()
# --- check ---
for count in (1, 2):
    torch.manual_seed(1)
    twin = nn.Linear(3, 1)
    twin_opt = torch.optim.SGD(twin.parameters(), lr=0.1)
    for rows in data.flatten(0, 1).split(4 * count):
        twin_opt.zero_grad()
        twin(rows).square().mean().backward()
        twin_opt.step()
    assert all(torch.allclose(a, b, atol=1e-5) for a, b in zip(train(count).parameters(), twin.parameters()))
