from vision.models.blocks import BLOCKS
from vision.models.network import Network

# For each stage: the family of its blocks, which of them it uses, and how many it has.
PRESETS = {
    "tiny": [("local", 0, 1), ("gated", 0, 1), ("attention", 0, 2), ("spectral", 0, 1)],
    "small": [("local", 1, 2), ("gated", 1, 2), ("attention", 1, 4), ("hybrid", 0, 2)],
    "base": [("local", 2, 3), ("pyramid", 0, 3), ("attention", 2, 9), ("routed", 0, 3)],
}


def build_model(preset, classes, width, **options):
    stages = [(BLOCKS[family][number], depth) for family, number, depth in PRESETS[preset]]
    return Network(stages, classes, width, **options)
