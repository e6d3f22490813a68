import torch

a, b = torch.ones(2), torch.ones(2, requires_grad=True)
torch.utils.swap_tensors(a, b)
a.sum().backward()
print(a.grad.norm(), b.numpy())
