import torch
from torch import nn
from accelerate import Accelerator

batches = torch.utils.data.DataLoader(torch.randn(8, 4), batch_size=2)
acc = Accelerator(gradient_accumulation_steps=2, mixed_precision="bf16")
model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))
opt = torch.optim.AdamW(model.parameters())
schedule = torch.optim.lr_scheduler.StepLR(opt, 1)
model, opt, loader, schedule = acc.prepare(model, opt, batches, schedule)
for x in loader:
    with acc.accumulate(model):
        out = model(x)
        x.mul_(2)
        loss = out.pow(2).mean()
        acc.backward(loss)
        opt.step()
        schedule.step()
        opt.zero_grad()
    seen = acc.gather_for_metrics(out.detach())
