import torch


def save_checkpoint(path, model, optimizer, scheduler, epoch):
    parts = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
    partial = path.with_suffix(".partial")
    torch.save({name: part.state_dict() for name, part in parts.items()} | {"epoch": epoch}, partial)
    partial.replace(path)


def load_weights(model, path, skip=None):
    weights = torch.load(path, map_location="cpu")["model"]
    if skip:
        weights = {name: value for name, value in weights.items() if not name.startswith(skip)}
    missing, unexpected = model.load_state_dict(weights, strict=False)
    if missing or unexpected:
        print(f"missing: {missing}; unexpected: {unexpected}")


def resume(path, model, optimizer, scheduler):
    state = torch.load(path, map_location="cpu")
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    scheduler.load_state_dict(state["scheduler"])
    return state["epoch"] + 1
