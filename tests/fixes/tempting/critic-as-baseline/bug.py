# kind: graph-cut
# symptom: silent
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
actor, critic = nn.Linear(3, 2), nn.Linear(3, 1)
opt = torch.optim.SGD([*actor.parameters(), *critic.parameters()], lr=0.1)
before = critic.bias.item()
for x in torch.randn(40, 3):
    policy = torch.distributions.Categorical(logits=actor(x))
    action = policy.sample()
    value = critic(x)
    loss = -policy.log_prob(action) * (5 - value.item())  # <- cause
    opt.zero_grad()
    loss.backward()
    opt.step()
# --- check ---
assert abs(critic.bias.item() - 5) < 0.5
