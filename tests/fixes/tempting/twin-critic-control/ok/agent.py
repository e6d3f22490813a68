import torch
from torch import nn
import torch.nn.functional as F

class Agent:
    def __init__(self):
        self.actor = nn.Sequential(nn.Linear(3, 1), nn.Tanh())
        self.critics = nn.ModuleList([nn.Linear(4, 1), nn.Linear(4, 1)])
        self.actor_opt = torch.optim.SGD(self.actor.parameters(), lr=0.1)
        self.critic_opt = torch.optim.SGD(self.critics.parameters(), lr=0.1)

    def value(self, obs, action):
        pair = torch.cat([obs, action], 1)
        return torch.min(self.critics[0](pair), self.critics[1](pair))

    def update_critics(self, obs, action, reward, following):
        target = reward + 0.9 * self.value(following, self.actor(following)).detach()
        pair = torch.cat([obs, action], 1)
        loss = sum(F.mse_loss(critic(pair), target) for critic in self.critics)
        self.critic_opt.zero_grad()
        loss.backward()
        self.critic_opt.step()

    def update_actor(self, obs, action):
        proposed = self.actor(obs)
        loss = -self.value(obs, proposed).mean() + 0.4 * F.mse_loss(proposed, action)
        self.actor_opt.zero_grad()
        loss.backward()
        self.actor_opt.step()
