import torch

inputs = torch.randn(2, 4)
count = torch.tensor([2, 3]).sum().item()
w = torch.zeros(count, requires_grad=True)
grid = torch.linspace(inputs.min(), inputs.max(), 5, requires_grad=True)
opt = torch.optim.Adam([w, grid])
for _ in range(3):
    loss = (w - grid).pow(2).mean()
    loss.backward()
    opt.step()
    opt.zero_grad()
# --- check ---
assert any(state["exp_avg"].any() for state in opt.state.values())
