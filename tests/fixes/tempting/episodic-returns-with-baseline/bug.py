# kind: backward-twice
# symptom: raises backward through the graph a second time
import torch
from torch import nn
import torch.nn.functional as F

torch.manual_seed(0)
actor, baseline = nn.Linear(3, 2), nn.Linear(3, 1)
actor_opt = torch.optim.SGD(actor.parameters(), lr=0.2)
baseline_opt = torch.optim.SGD(baseline.parameters(), lr=0.1)
for episode in range(8):
    states = torch.randn(6, 3)
    dist = torch.distributions.Categorical(logits=actor(states))
    actions = dist.sample()
    returns = (actions == (states[:, 0] > 0)).float().flip(0).cumsum(0).flip(0)
    advantage = returns - baseline(states).squeeze(1)
    actor_loss = -(dist.log_prob(actions) * advantage).mean()  # <- cause
    baseline_loss = advantage.pow(2).mean()
    actor_opt.zero_grad()
    baseline_opt.zero_grad()
    actor_loss.backward()
    baseline_loss.backward()  # <- symptom
    actor_opt.step()
    baseline_opt.step()
# --- check ---
def _same(got, want, atol=1e-5):
    got, want = ([t for m in side for t in (m.parameters() if isinstance(m, torch.nn.Module) else [m])] for side in (got, want))
    assert len(got) == len(want)
    for a, b in zip(got, want):
        assert torch.allclose(a, b, rtol=0, atol=atol), (a - b).abs().max()
def _descend(loss, params, lr):
    params = list(params)
    for p, g in zip(params, torch.autograd.grad(loss, params)):
        p.data = p.data - lr * g
torch.manual_seed(0)
pi, v = nn.Linear(3, 2), nn.Linear(3, 1)
for _ in range(8):
    s = torch.randn(6, 3)
    a = torch.distributions.Categorical(logits=pi(s)).sample()
    g = torch.ones(6, 6).triu() @ (a == (s[:, 0] > 0)).float()
    _descend((F.cross_entropy(pi(s), a, reduction="none") * (g - v(s)[:, 0])).mean(), pi.parameters(), 0.2)
    _descend(F.mse_loss(v(s)[:, 0], g), v.parameters(), 0.1)
_same([actor, baseline], [pi, v])
