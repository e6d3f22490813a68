import torch
from sklearn.model_selection import train_test_split

codes = torch.randn(8, 4, requires_grad=True)
opt = torch.optim.Adam([codes])
for _ in range(3):
    loss = train_test_split(codes, test_size=2)[0].pow(2).mean()
    loss.backward()
    opt.step()
    opt.zero_grad()
# --- check ---
assert any(state["exp_avg"].any() for state in opt.state.values())
