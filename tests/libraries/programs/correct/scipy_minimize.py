import torch
from torch import nn
import numpy as np
from scipy.optimize import minimize

inputs = torch.randn(2, 4)
model = nn.Linear(4, 1, bias=False)
def objective(theta, net):
    nn.utils.vector_to_parameters(torch.tensor(theta, dtype=torch.float32), net.parameters())
    net.zero_grad()
    loss = (net(inputs) - 1).pow(2).mean()
    loss.backward()
    return loss.item(), net.weight.grad.flatten().double().numpy()
minimize(objective, np.zeros(4), args=(model,), jac=True, options={"maxiter": 2})
print(model.weight.grad.norm())
