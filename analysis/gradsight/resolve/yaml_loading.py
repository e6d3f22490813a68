"""PyYAML's safe loader, in pure Python, with limits. It builds no object that a tag names."""

from __future__ import annotations

import re
from typing import Any

import yaml

from gradsight.resolve.config_formats import OPAQUE, InvalidConfig, check_depth, check_size

_TAG = "tag:yaml.org,2002:"


class _Loader(yaml.SafeLoader):
    depth = 0

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        check_depth(self.depth)
        self.depth += 1
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


def _tuple(loader: _Loader, node: Any) -> tuple[Any, ...]:
    return tuple(loader.construct_sequence(node))


_Loader.add_multi_constructor("", lambda *_: OPAQUE)
_Loader.add_constructor(f"{_TAG}python/tuple", _tuple)


class _OmegaConfLoader(_Loader):
    pass


_OmegaConfLoader.add_constructor(f"{_TAG}timestamp", _OmegaConfLoader.yaml_constructors[f"{_TAG}str"])
_OmegaConfLoader.add_implicit_resolver(
    f"{_TAG}float", re.compile(r"[-+]?[0-9]+(_[0-9]+)*(\.[0-9_]*)?[eE][-+]?[0-9]+$"), list("-+0123456789")
)


def _parts(node: yaml.Node) -> list[Any]:
    if isinstance(node, yaml.MappingNode):
        complex_keys = [key for key, _ in node.value if not isinstance(key, yaml.ScalarNode)]
        return [value for _, value in node.value] + complex_keys
    return list(node.value) if isinstance(node, yaml.SequenceNode) else []


def load_yaml(text: str, like_omegaconf: bool) -> object:
    try:
        loader = (_OmegaConfLoader if like_omegaconf else _Loader)(text)
        root = loader.get_single_node()
        if root is None:
            return None
        check_size(root, _parts)  # before merge keys are expanded
        return loader.construct_document(root)
    # A scalar that does not fit its explicit tag, as in `!!bool maybe`, raises a built-in error.
    except (yaml.YAMLError, LookupError, AttributeError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        raise InvalidConfig(f"it is not valid YAML{f' (line {mark.line + 1})' if mark else ''}") from error
