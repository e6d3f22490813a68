import torch
import timm

images = torch.rand(2, 3, 32, 32)
model = timm.create_model("test_vit", img_size=32, num_classes=3)
head = model.get_classifier()
for p in model.parameters():
    p.requires_grad_(False)
for p in head.parameters():
    p.requires_grad_(True)
opt = torch.optim.Adam(head.parameters())
for _ in range(3):
    loss = model(images).pow(2).mean()
    loss.backward()
    opt.step()
    opt.zero_grad()
# --- check ---
assert any(state["exp_avg"].any() for state in opt.state.values())
