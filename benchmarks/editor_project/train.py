"""Trains an image classifier, with an optional teacher."""

import argparse
import time
from pathlib import Path

import torch
from vision.data.loaders import build_loaders
from vision.engine import evaluate, train_one_epoch
from vision.losses import Criterion
from vision.models import PRESETS, build_model
from vision.utils.checkpoints import load_weights, resume, save_checkpoint
from vision.utils.optim import ModelAverage, build_optimizer, build_scheduler
from vision.utils.reporting import append_log, count_parameters, seed_everything


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    data = parser.add_argument_group("data")
    data.add_argument("--data", type=Path, default=Path("data"))
    data.add_argument("--classes", type=int, default=100)
    data.add_argument("--batch-size", type=int, default=64)
    data.add_argument("--workers", type=int, default=4)
    data.add_argument("--augmentations", type=int, default=2, help="how many are drawn for each image")
    data.add_argument("--mixup", type=float, default=0.2)

    model = parser.add_argument_group("model")
    model.add_argument("--preset", choices=sorted(PRESETS), default="small")
    model.add_argument("--width", type=int, default=48)
    model.add_argument("--pool", choices=["mean", "max", "attention"], default="attention")
    model.add_argument("--dropout", type=float, default=0.1)
    model.add_argument("--drop-path", type=float, default=0.1)
    model.add_argument("--checkpointing", action="store_true")
    model.add_argument("--freeze-stages", type=int, default=0)
    model.add_argument("--finetune", type=Path)

    loss = parser.add_argument_group("loss")
    loss.add_argument("--smoothing", type=float, default=0.1)
    loss.add_argument("--auxiliary-weight", type=float, default=0.4)
    loss.add_argument("--penalty", default="penalty0")
    loss.add_argument("--penalty-weight", type=float, default=0.01)
    loss.add_argument("--teacher", type=Path)
    loss.add_argument("--temperature", type=float, default=2.0)

    schedule = parser.add_argument_group("optimisation")
    schedule.add_argument("--optimizer", choices=["adamw", "sgd"], default="adamw")
    schedule.add_argument("--lr", type=float, default=1e-3)
    schedule.add_argument("--weight-decay", type=float, default=0.05)
    schedule.add_argument("--epochs", type=int, default=100)
    schedule.add_argument("--warmup-epochs", type=int, default=5)
    schedule.add_argument("--accumulate", type=int, default=1)
    schedule.add_argument("--clip", type=float, default=1.0)
    schedule.add_argument("--ema-decay", type=float, default=0.999)
    schedule.add_argument("--amp", action="store_true")

    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=Path("runs/default"))
    parser.add_argument("--resume", type=Path)
    parser.add_argument("--log-every", type=int, default=50)
    return parser.parse_args()


def build_teacher(args, device):
    teacher = build_model("base", args.classes, args.width)
    load_weights(teacher, args.teacher)
    return teacher.to(device).eval().requires_grad_(False)


def main(args):
    seed_everything(args.seed)
    device = torch.device(args.device)
    train_loader, test_loader = build_loaders(args)
    model = build_model(
        args.preset,
        args.classes,
        args.width,
        pool=args.pool,
        dropout=args.dropout,
        drop_path=args.drop_path,
        checkpointing=args.checkpointing,
    )
    if args.finetune:
        load_weights(model, args.finetune, skip="head.")
    model.freeze_stages(args.freeze_stages)
    model.to(device)
    print(f"{count_parameters(model) / 1e6:.1f} M trainable parameters")

    teacher = build_teacher(args, device) if args.teacher else None
    average = ModelAverage(model, args.ema_decay) if args.ema_decay > 0 else None
    criterion = Criterion(args, teacher)
    optimizer = build_optimizer(model, args)
    scheduler = build_scheduler(optimizer, args, len(train_loader) // args.accumulate)
    scaler = torch.amp.GradScaler(device.type, enabled=args.amp)
    first = resume(args.resume, model, optimizer, scheduler) if args.resume else 0

    best = 0.0
    for epoch in range(first, args.epochs):
        started = time.time()
        trained = train_one_epoch(model, criterion, train_loader, optimizer, scheduler, scaler, average, args)
        tested = evaluate(average.model if average else model, test_loader, device)
        append_log(args.output, {"epoch": epoch, "seconds": time.time() - started, **trained, **tested})
        save_checkpoint(args.output / "last.pt", model, optimizer, scheduler, epoch)
        if tested["top1"] > best:
            best = tested["top1"]
            save_checkpoint(args.output / "best.pt", model, optimizer, scheduler, epoch)
    print(f"best accuracy: {best:.2%}")


if __name__ == "__main__":
    main(parse_arguments())
