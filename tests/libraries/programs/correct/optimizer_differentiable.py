import torch

start = torch.ones(3, requires_grad=True)
w = start.clone()
opt = torch.optim.SGD([w], lr=0.1, differentiable=True)
w.grad = torch.autograd.grad((w * 2).sum(), w, create_graph=True)[0]
opt.step()
w.sum().backward()
print(start.grad.norm())
