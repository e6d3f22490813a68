import copy
import torch
from torch import nn
import torch.nn.functional as F

torch.manual_seed(0)
student = nn.Linear(4, 3)
teacher = copy.deepcopy(student)
opt = torch.optim.SGD(student.parameters(), lr=0.2)

@torch.no_grad()
def follow(slow, fast, decay=0.8):
    for kept, fresh in zip(slow.parameters(), fast.parameters()):
        kept.mul_(decay).add_(fresh, alpha=1 - decay)

for step in range(10):
    labelled, unlabelled = torch.randn(4, 4), torch.randn(12, 4)
    with torch.no_grad():
        guess = teacher(unlabelled).softmax(1)
    loss = F.cross_entropy(student(labelled), labelled[:, :3].argmax(1))
    loss = loss + 3 * F.mse_loss(student(F.dropout(unlabelled, 0.2)).softmax(1), guess)
    opt.zero_grad()
    loss.backward()
    opt.step()
    follow(teacher, student)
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
s = nn.Linear(4, 3)
w, b = s.weight.data.clone(), s.bias.data.clone()
for _ in range(10):
    x, u = torch.randn(4, 4), torch.randn(12, 4)
    _descend(F.cross_entropy(s(x), x[:, :3].argmax(1)) + 3 * (s(F.dropout(u, 0.2)).softmax(1) - (u @ w.T + b).softmax(1)).pow(2).mean(), s.parameters(), 0.2)
    w, b = w.lerp(s.weight.data, 0.2), b.lerp(s.bias.data, 0.2)
_same([student, teacher], [s, w, b])
