"""Measures a checkpoint's accuracy under a projected gradient attack."""

import argparse
from pathlib import Path

import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader
from vision.data.loaders import ImageFiles
from vision.models import build_model
from vision.utils.checkpoints import load_weights
from vision.utils.reporting import Meters, accuracy


def perturb(model, images, labels, radius, steps):
    noise = torch.empty_like(images).uniform_(-radius, radius)
    for _ in range(steps):
        noise.requires_grad_()
        loss = F.cross_entropy(model(images + noise)["logits"], labels)
        (slope,) = torch.autograd.grad(loss, noise)
        noise = (noise.detach() + radius / 4 * slope.sign()).clamp(-radius, radius)
    return images + noise


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--data", type=Path, default=Path("data"))
    parser.add_argument("--preset", default="small")
    parser.add_argument("--classes", type=int, default=100)
    parser.add_argument("--width", type=int, default=48)
    parser.add_argument("--radius", type=float, default=8 / 255)
    parser.add_argument("--steps", type=int, default=10)
    args = parser.parse_args()

    model = build_model(args.preset, args.classes, args.width).eval()
    load_weights(model, args.checkpoint)
    meters = Meters()
    for images, labels in DataLoader(ImageFiles(args.data / "test"), batch_size=32):
        attacked = perturb(model, images, labels, args.radius, args.steps)
        with torch.no_grad():
            meters.update(len(images), top1=accuracy(model(attacked)["logits"], labels))
    print(meters)


if __name__ == "__main__":
    main()
