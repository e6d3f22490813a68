import torch

index = torch.tensor([[0, 1], [1, 0]])
s = torch.sparse_coo_tensor(index, torch.ones(2), (2, 2), requires_grad=True)
torch.sparse.sum(s).backward()
n = torch.nested.nested_tensor([torch.ones(2), torch.ones(3)], layout=torch.jagged, requires_grad=True)
n.values().sum().backward()
print(s.grad.shape, n.grad.shape)
