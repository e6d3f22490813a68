import torch

inputs = torch.randn(2, 4)
w = torch.ones(4, requires_grad=True)
def scaled(x, w):
    with torch.no_grad():
        y = x * w
    return y
traced = torch.jit.trace(scaled, (inputs, w), check_trace=False)
opt = torch.optim.Adam([w])
for _ in range(3):
    loss = traced(inputs, w).pow(2).mean()
    loss.backward()
    opt.step()
    opt.zero_grad()
# --- check ---
assert any(state["exp_avg"].any() for state in opt.state.values())
