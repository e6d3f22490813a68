# kind: inplace-on-leaf
# symptom: raises a leaf Variable that requires grad
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
start = torch.ones(3, requires_grad=True)
opt = torch.optim.SGD([start], lr=0.1)
for x in torch.randn(4, 2, 5, 3):
    w = start
    (slope,) = torch.autograd.grad((x[0] @ w).square().mean(), w, create_graph=True)
    w -= 0.1 * slope  # <- cause
    opt.zero_grad()
    (x[1] @ w - 1).square().mean().backward()
    opt.step()
# --- check ---
torch.manual_seed(0)
twin = torch.ones(3)
for x in torch.randn(4, 2, 5, 3):
    adapt = torch.eye(3) - 0.04 * x[0].T @ x[0]
    twin = twin - 0.04 * adapt @ x[1].T @ (x[1] @ adapt @ twin - 1)
assert torch.allclose(start, twin, atol=1e-5)
