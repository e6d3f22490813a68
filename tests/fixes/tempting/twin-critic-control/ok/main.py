import torch
from torch import nn
from agent import Agent

torch.manual_seed(0)
agent = Agent()
for step in range(10):
    obs, action = torch.randn(8, 3), torch.rand(8, 1) * 2 - 1
    agent.update_critics(obs, action, action - obs[:, :1], 0.8 * obs + action)
    if step % 2:
        agent.update_actor(obs, action)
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
pi, qs = nn.Linear(3, 1), nn.ModuleList([nn.Linear(4, 1), nn.Linear(4, 1)])
low = lambda s: torch.min(*[q(torch.cat([s, pi(s).tanh()], 1)) for q in qs])
for i in range(10):
    s, a = torch.randn(8, 3), torch.rand(8, 1) * 2 - 1
    y = a - s[:, :1] + 0.9 * low(0.8 * s + a).detach()
    _descend(sum((q(torch.cat([s, a], 1)) - y).pow(2).mean() for q in qs), qs.parameters(), 0.1)
    if i % 2:
        _descend((0.4 * (pi(s).tanh() - a).pow(2) - low(s)).mean(), pi.parameters(), 0.1)
_same([agent.actor, agent.critics], [pi, qs])
