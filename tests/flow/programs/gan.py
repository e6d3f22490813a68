import torch
import torch.nn.functional as F
from torch import nn

generator = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 2))
critic = nn.Sequential(nn.Linear(2, 16), nn.ReLU(), nn.Linear(16, 1))
generator_optimizer = torch.optim.Adam(generator.parameters())
critic_optimizer = torch.optim.Adam(critic.parameters())

for _ in range(3):
    real = torch.randn(8, 2) + 3
    noise = torch.randn(8, 4)
    fake = generator(noise)
    generator_loss = F.softplus(-critic(fake)).mean()
    generator_optimizer.zero_grad()
    generator_loss.backward()
    generator_optimizer.step()

    real_loss = F.softplus(-critic(real)).mean()
    fake_loss = F.softplus(critic(fake.detach())).mean()
    critic_loss = real_loss + fake_loss
    critic_optimizer.zero_grad()
    critic_loss.backward()
    critic_optimizer.step()
