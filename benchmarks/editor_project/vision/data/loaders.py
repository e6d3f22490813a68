import random

import torch
from torch.utils.data import DataLoader, Dataset

from vision.data.augmentations import AUGMENTATIONS

MEAN = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
DEVIATION = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)


class ImageFiles(Dataset):
    """A folder for each class, with a saved tensor of bytes for each image."""

    def __init__(self, folder, augmentations=0):
        self.classes = sorted(path.name for path in folder.iterdir() if path.is_dir())
        self.samples = [
            (path, label) for label, name in enumerate(self.classes) for path in (folder / name).glob("*.pt")
        ]
        self.augmentations = augmentations
        self.choices = [augmentation() for augmentation in AUGMENTATIONS]

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        path, label = self.samples[index]
        image = torch.load(path).float() / 255
        for augment in random.sample(self.choices, self.augmentations):
            image = augment(image)
        return (image - MEAN) / DEVIATION, label


def build_loaders(args):
    options = {"batch_size": args.batch_size, "num_workers": args.workers}
    train = ImageFiles(args.data / "train", args.augmentations)
    test = ImageFiles(args.data / "test")
    return DataLoader(train, shuffle=True, drop_last=True, **options), DataLoader(test, **options)


def mix(images, targets, alpha):
    share = random.betavariate(alpha, alpha)
    order = torch.randperm(len(images), device=images.device)
    return share * images + (1 - share) * images[order], share * targets + (1 - share) * targets[order]
