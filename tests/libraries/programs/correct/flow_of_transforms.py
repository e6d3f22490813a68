import torch
import torch.distributions as D

inputs = torch.randn(2, 4)
shift = torch.zeros(4, requires_grad=True)
def likelihood():
    flow = D.TransformedDistribution(D.Normal(torch.zeros(4), torch.ones(4)), [D.AffineTransform(shift, 2.0)])
    return -flow.log_prob(inputs).mean() + flow.rsample().mean()
opt = torch.optim.Adam([shift])
for _ in range(3):
    loss = likelihood()
    loss.backward()
    opt.step()
    opt.zero_grad()
# --- check ---
assert any(state["exp_avg"].any() for state in opt.state.values())
