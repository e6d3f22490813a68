import torch
from torch import nn

torch.manual_seed(0)
policy = nn.Linear(4, 3)
opt = torch.optim.SGD(policy.parameters(), lr=0.3)

def log_prob(obs, actions):
    return torch.distributions.Categorical(logits=policy(obs)).log_prob(actions)

def collect():
    obs = torch.randn(16, 4)
    actions = torch.multinomial(policy(obs).softmax(-1), 1).squeeze(1)
    reward = (actions == obs[:, :3].argmax(1)).float()
    return obs, actions, log_prob(obs, actions).detach(), reward - reward.mean()

for rollout in range(3):
    obs, actions, behaviour, advantage = collect()
    for epoch in range(4):
        ratio = (log_prob(obs, actions) - behaviour).exp()
        loss = -torch.min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage).mean()
        opt.zero_grad()
        loss.backward()
        opt.step()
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
twin = nn.Linear(4, 3)
for _ in range(3):
    o = torch.randn(16, 4)
    old = twin(o).softmax(-1).detach()
    a = torch.multinomial(old, 1)
    r = (a == o[:, :3].argmax(1, keepdim=True)).float()
    r = r - r.mean()
    for _ in range(4):
        q = (twin(o).softmax(-1) / old).gather(1, a)
        _descend(-torch.min(q * r, q.clamp(0.8, 1.2) * r).mean(), twin.parameters(), 0.3)
_same([policy], [twin])
