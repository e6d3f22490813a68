import torch.nn.functional as F

def chosen_values(net, states, actions):
    return net(states).gather(1, actions[:, None]).squeeze(1).detach()  # <- cause

def td_loss(net, other, states, actions, rewards, following):
    best = net(following).argmax(1)
    target = rewards + 0.9 * chosen_values(other, following, best)
    return F.smooth_l1_loss(chosen_values(net, states, actions), target)
