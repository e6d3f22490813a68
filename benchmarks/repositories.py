"""The public research repositories that the speed benchmark reads from a folder of clones."""

from __future__ import annotations

import io
import os
import subprocess
import tarfile
from pathlib import Path

COMMITS = {
    "CompVis/taming-transformers": "3ba01b241669f5ade541ce990f7650a3b8f65318",
    "NVlabs/edm": "008a4e5316c8e3bfe61a62f874bddba254295afb",
    "ashleve/lightning-hydra-template": "bddbc24b82ab6ccfa6243e815a49dc5bfe8d4144",
    "eric-mitchell/direct-preference-optimization": "f8b8c0f49dc92a430bae41585f9d467d3618fe2f",
    "facebookresearch/drqv2": "c0c650b76c6e5d22a7eb5f2edffd1440fe94f8ef",
    "facebookresearch/mae": "efb2a8062c206524e35e47d04501ed4f544c0ae8",
    "jik876/hifi-gan": "4769534d45265d52a904b850da5a622601885777",
    "karpathy/nanoGPT": "3adf61e154c3fe3fca428ad6bc3818b27a3b8291",
    "karpathy/nanochat": "92d63d4e8bb4df75c3b71618f31ddde2378b2bcd",
    "milesial/Pytorch-UNet": "21d7850f2af30a9695bbeea75f3136aa538cfc4a",
    "openai/guided-diffusion": "22e0df8183507e13a7813f8d38d51b072ca1e67c",
    "sfujim/TD3": "34770ccdcb51df6f6c7d85c1ba7e40d71b940d16",
    "thuml/Autoformer": "51c7d416ae120b805fd5beef2f4ccf7de496a6ff",
    "yenchenlin/nerf-pytorch": "63a5a630c9abd62b0f21c08703d0ac2ea7d4b9dd",
}
OTHERS = {  # the targets hold for any repository, and these show how far the figures carry
    "PiotrNawrot/nanoT5": "1375b389d33ab4f34754a9fca62e4cfa1dd52379",
    "bshall/ZeroSpeech": "0ef25e4daac07888d22b802c649480dc70b719fe",
    "bytedance/1d-tokenizer": "942a96fbdd873780179d1b78d5462911528bf8c8",
    "cvignac/DiGress": "780242b8d3e7d78316bb5cf90c639fb0cd4c6079",
    "facebookresearch/ijepa": "52c1ae95d05f743e000e8f10a1f3a79b10cff048",
    "facebookresearch/vicreg": "4e12602fd495af83efd1631fbe82523e6db092e0",
    "gemelo-ai/vocos": "c859e3b7b534f3776a357983029d34170ddd6fc3",
    "gorkemcanates/Dual-Cross-Attention": "9b7d1bf5d7117a7a0f06110e82c5ff8bb5893b61",
    "kuleshov-group/mdlm": "c112c526d193436838c98d81455ee51f90309470",
    "sp-uhh/sgmse": "ae690e8c046aa163da0c6c774842fa5f9a5f2183",
    "tatsu-lab/stanford_alpaca": "761dc5bfbdeeffa89b8bff5d038781a4055f796a",
}
_EXPORTED = (".py", ".yaml", ".yml", "config.json", "config_v1.json")


class NoClone(Exception):
    """The text says what is missing."""


def _git(clone: Path, *arguments: str) -> bytes:
    command = ["git", "-C", str(clone), "--literal-pathspecs", *arguments]
    environment = os.environ | {"GIT_NO_LAZY_FETCH": "1"}  # a partial clone would download what it lacks
    return subprocess.run(command, env=environment, capture_output=True, check=True).stdout


def export(repository: str, commit: str, clones: Path, folder: Path) -> None:
    """Writes the commit's Python and config files. The clone, bare or not, stays as it is.

    It is named NAME, OWNER+NAME or OWNER/NAME, or lies directly in a folder of such a name.
    """
    names = repository.partition("/")[2], repository.replace("/", "+"), repository
    places = [clones / name for name in names if (clones / name).is_dir()]
    if not places:
        raise NoClone(f"{clones} has no folder {names[0]}, {names[1]} or {names[2]}")
    for clone in (*places, *(inner for place in places for inner in sorted(place.iterdir()))):
        try:
            paths = os.fsdecode(_git(clone, "ls-tree", "-rz", "--name-only", commit)).split("\0")
            wanted = [path for path in paths if path.endswith(_EXPORTED)]
            archive = _git(clone, "archive", commit, "--", *wanted)
        except subprocess.CalledProcessError:
            continue
        if wanted:
            with tarfile.open(fileobj=io.BytesIO(archive)) as files:
                files.extractall(folder, filter="data")
            _git(folder, "init", "--quiet")  # marks the root, as in a checkout
            return
    raise NoClone(f"{places[0]} is not a clone with the files of commit {commit}")
