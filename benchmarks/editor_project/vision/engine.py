import math

import torch
import torch.nn.functional as F

from vision.data.loaders import mix
from vision.utils.metrics import METRICS
from vision.utils.reporting import Meters, accuracy


def train_one_epoch(model, criterion, loader, optimizer, scheduler, scaler, average, args):
    model.train()
    device = torch.device(args.device)
    meters = Meters()
    optimizer.zero_grad()
    for index, (images, labels) in enumerate(loader):
        images = images.to(device, non_blocking=True)
        targets = F.one_hot(labels.to(device), args.classes).float()
        if args.mixup > 0:
            images, targets = mix(images, targets, args.mixup)

        with torch.autocast(device.type, enabled=args.amp):
            outputs = model(images)
            terms = criterion(images, outputs, targets)
            loss = sum(terms.values())
        if not math.isfinite(loss.item()):
            raise FloatingPointError(f"the loss is {loss.item()} at step {index}")
        scaler.scale(loss / args.accumulate).backward()

        if (index + 1) % args.accumulate == 0:
            if args.clip > 0:
                scaler.unscale_(optimizer)
                norm = torch.nn.utils.clip_grad_norm_(model.parameters(), args.clip)
                meters.update(1, gradient_norm=norm.item())
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            scheduler.step()
            if average is not None:
                average.update(model)

        meters.update(len(images), **{name: term.item() for name, term in terms.items()})
        if index % args.log_every == 0:
            print(f"{index}/{len(loader)} lr {scheduler.get_last_lr()[0]:.2e} {meters}")
    return meters.means()


@torch.no_grad()
def evaluate(model, loader, device):
    model.eval()
    meters = Meters()
    metrics = {metric.__name__: metric() for metric in METRICS[:3]}
    for images, labels in loader:
        images, labels = images.to(device), labels.to(device)
        logits = model(images)["logits"]
        meters.update(len(images), top1=accuracy(logits, labels), top5=accuracy(logits, labels, 5))
        for metric in metrics.values():
            metric.update(logits, labels)
    return meters.means() | {name: metric.compute() for name, metric in metrics.items()}
