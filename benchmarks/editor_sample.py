"""Trains a small character-level transformer. `editor_speed.py` opens this file; nothing runs it."""

import argparse
import json
import math
import random
import time
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset


@dataclass
class Config:
    vocabulary: int = 96
    context: int = 128
    width: int = 192
    heads: int = 6
    layers: int = 4
    dropout: float = 0.1


class Characters(Dataset):
    def __init__(self, text, context):
        self.alphabet = sorted(set(text))
        self.index = {character: number for number, character in enumerate(self.alphabet)}
        self.tokens = torch.tensor([self.index[character] for character in text])
        self.context = context

    def __len__(self):
        return len(self.tokens) - self.context - 1

    def __getitem__(self, start):
        window = self.tokens[start : start + self.context + 1]
        return window[:-1], window[1:]

    def decode(self, tokens):
        return "".join(self.alphabet[token] for token in tokens)


class Norm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(width))

    def forward(self, x):
        scale = torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)
        return x * scale * self.gain


class Attention(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.heads = config.heads
        self.qkv = nn.Linear(config.width, 3 * config.width)
        self.out = nn.Linear(config.width, config.width)
        self.dropout = nn.Dropout(config.dropout)
        self.register_buffer("mask", torch.tril(torch.ones(config.context, config.context)))

    def forward(self, x):
        batch, length, width = x.shape
        query, key, value = self.qkv(x).chunk(3, dim=-1)
        query = query.view(batch, length, self.heads, -1).transpose(1, 2)
        key = key.view(batch, length, self.heads, -1).transpose(1, 2)
        value = value.view(batch, length, self.heads, -1).transpose(1, 2)
        scores = query @ key.transpose(-2, -1) / math.sqrt(width // self.heads)
        scores = scores.masked_fill(self.mask[:length, :length] == 0, float("-inf"))
        weights = self.dropout(F.softmax(scores, dim=-1))
        mixed = (weights @ value).transpose(1, 2).reshape(batch, length, width)
        return self.out(mixed)


class FeedForward(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(config.width, 4 * config.width),
            nn.GELU(),
            nn.Linear(4 * config.width, config.width),
            nn.Dropout(config.dropout),
        )

    def forward(self, x):
        return self.layers(x)


class Block(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.attention_norm = Norm(config.width)
        self.attention = Attention(config)
        self.feed_forward_norm = Norm(config.width)
        self.feed_forward = FeedForward(config)

    def forward(self, x):
        x = x + self.attention(self.attention_norm(x))
        x = x + self.feed_forward(self.feed_forward_norm(x))
        return x


class Transformer(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config = config
        self.tokens = nn.Embedding(config.vocabulary, config.width)
        self.positions = nn.Parameter(torch.zeros(config.context, config.width))
        self.blocks = nn.ModuleList([Block(config) for _ in range(config.layers)])
        self.norm = Norm(config.width)
        self.head = nn.Linear(config.width, config.vocabulary, bias=False)
        self.apply(self.initialise)

    @staticmethod
    def initialise(module):
        if isinstance(module, (nn.Linear, nn.Embedding)):
            nn.init.normal_(module.weight, std=0.02)

    def forward(self, tokens):
        hidden = self.tokens(tokens) + self.positions[: tokens.shape[1]]
        for block in self.blocks:
            hidden = block(hidden)
        return self.head(self.norm(hidden))

    @torch.no_grad()
    def sample(self, tokens, length, temperature=1.0, top_k=None):
        for _ in range(length):
            logits = self(tokens[:, -self.config.context :])[:, -1] / temperature
            if top_k is not None:
                floor = torch.topk(logits, top_k).values[:, -1:]
                logits = logits.masked_fill(logits < floor, float("-inf"))
            choice = torch.multinomial(F.softmax(logits, dim=-1), 1)
            tokens = torch.cat([tokens, choice], dim=1)
        return tokens


class Meter:
    def __init__(self):
        self.total = 0.0
        self.count = 0

    def add(self, value, count=1):
        self.total += value * count
        self.count += count

    @property
    def mean(self):
        return self.total / max(self.count, 1)


def build_optimizer(model, args):
    decayed, plain = [], []
    for name, parameter in model.named_parameters():
        if name.endswith("weight"):
            decayed.append(parameter)
        else:
            plain.append(parameter)
    groups = [
        {"params": decayed, "weight_decay": args.weight_decay},
        {"params": plain, "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, lr=args.lr, betas=(0.9, 0.95))


def learning_rate(step, args):
    if step < args.warmup:
        return args.lr * (step + 1) / args.warmup
    progress = min(1.0, (step - args.warmup) / args.decay_steps)
    return args.lr * (0.1 + 0.45 * (1 + math.cos(math.pi * progress)))


def train_epoch(model, loader, optimizer, device, first_step, args):
    model.train()
    meter = Meter()
    for step, (inputs, targets) in enumerate(loader, first_step):
        for group in optimizer.param_groups:
            group["lr"] = learning_rate(step, args)
        inputs, targets = inputs.to(device), targets.to(device)
        logits = model(inputs)
        entropy = F.cross_entropy(logits.flatten(0, 1), targets.flatten())
        drift = torch.logsumexp(logits, dim=-1).pow(2).mean()
        loss = entropy + args.z_loss * drift
        optimizer.zero_grad()
        loss.backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), args.clip)
        optimizer.step()
        summary = loss.clone()
        meter.add(summary.item(), len(inputs))
        if step % args.log_every == 0:
            print(f"step {step}: loss {meter.mean:.3f}, gradient norm {norm.item():.2f}")
    return meter.mean


def evaluate(model, loader, device):
    model.eval()
    losses, accuracy = Meter(), Meter()
    with torch.no_grad():
        for inputs, targets in loader:
            inputs, targets = inputs.to(device), targets.to(device)
            logits = model(inputs)
            loss = F.cross_entropy(logits.flatten(0, 1), targets.flatten())
            correct = (logits.argmax(-1) == targets).float().mean()
            losses.add(loss.item(), len(inputs))
            accuracy.add(correct.item(), len(inputs))
    return losses.mean, accuracy.mean


def save(folder, model, optimizer, epoch, history):
    folder.mkdir(parents=True, exist_ok=True)
    state = {
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "config": asdict(model.config),
        "epoch": epoch,
    }
    torch.save(state, folder / "checkpoint.pt")
    (folder / "history.json").write_text(json.dumps(history, indent=2))


def resume(folder, model, optimizer, device):
    state = torch.load(folder / "checkpoint.pt", map_location=device)
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    return state["epoch"] + 1


def load_data(args, context):
    data = Characters(args.text.read_text(), context)
    held_out = len(data) // 10
    training, validation = torch.utils.data.random_split(data, [len(data) - held_out, held_out])
    train_loader = DataLoader(training, args.batch_size, shuffle=True, num_workers=args.workers)
    validation_loader = DataLoader(validation, args.batch_size, num_workers=args.workers)
    return data, train_loader, validation_loader


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path, default=Path("input.txt"))
    parser.add_argument("--output", type=Path, default=Path("runs"))
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--lr", type=float, default=3e-4)
    parser.add_argument("--warmup", type=int, default=200)
    parser.add_argument("--decay-steps", type=int, default=20_000)
    parser.add_argument("--weight-decay", type=float, default=0.1)
    parser.add_argument("--z-loss", type=float, default=1e-4)
    parser.add_argument("--clip", type=float, default=1.0)
    parser.add_argument("--patience", type=int, default=3)
    parser.add_argument("--log-every", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--resume", action="store_true")
    return parser.parse_args()


def main():
    args = parse_arguments()
    random.seed(args.seed)
    torch.manual_seed(args.seed)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")

    config = Config()
    data, train_loader, validation_loader = load_data(args, config.context)
    config.vocabulary = len(data.alphabet)
    model = Transformer(config).to(device)
    optimizer = build_optimizer(model, args)
    print(f"{sum(parameter.numel() for parameter in model.parameters()):,} weights on {device}")

    first_epoch = resume(args.output, model, optimizer, device) if args.resume else 0
    history = []
    best, stale = math.inf, 0
    for epoch in range(first_epoch, args.epochs):
        started = time.time()
        train_loss = train_epoch(model, train_loader, optimizer, device, epoch * len(train_loader), args)
        validation_loss, accuracy = evaluate(model, validation_loader, device)
        history.append(
            {
                "epoch": epoch,
                "train": train_loss,
                "validation": validation_loss,
                "accuracy": accuracy,
                "seconds": time.time() - started,
            }
        )
        print(history[-1])
        if validation_loss < best:
            best, stale = validation_loss, 0
            save(args.output, model, optimizer, epoch, history)
        else:
            stale += 1
            if stale >= args.patience:
                break

    prompt = torch.zeros(1, 1, dtype=torch.long, device=device)
    print(data.decode(model.sample(prompt, 400, top_k=20)[0].tolist()))


if __name__ == "__main__":
    main()
