"""Translates a call's abstract values into the plain arguments of the operator table."""

from __future__ import annotations

from typing import Final

from gradsight.domain.graph import Node
from gradsight.domain.joins import join_all
from gradsight.domain.sizes import is_too_large
from gradsight.domain.tensors import Tensor
from gradsight.domain.values import (
    Const,
    External,
    Kind,
    List,
    PossiblyUnbound,
    Range,
    Slice,
    Tuple,
    Union,
    Unknown,
    Value,
    present,
)
from gradsight.semantics.host import Arguments, Host, is_none, mode_of
from gradsight.semantics.names import DTYPE_NAMES
from gradsight.semantics.operators import signature
from gradsight.semantics.operators.signature import Argument, Blank, DType, Operand
from gradsight.semantics.tensors.state import may_be_tensor, node_of, tensor_of
from gradsight.trace.tri import Tri, both

_BLANKS: Final = {Kind.INT: Blank.INT, Kind.FLOAT: Blank.NUMBER}
_BUILTIN_DTYPES: Final = {"float": "float64", "int": "int64", "bool": "bool"}


def dtype_name(value: Value | None) -> str | None:
    if type(value) is External and value.name.startswith("torch.") and value.name[6:] in DTYPE_NAMES:
        return value.name[6:]
    return _BUILTIN_DTYPES.get(value.name) if type(value) is External else None


class Operands:
    """The tensors among a call's arguments, in the order in which a Prediction lists them."""

    def __init__(self, cx: Host) -> None:
        self.cx = cx
        self.records = mode_of(cx).records
        self.values: list[Value] = []
        self.certain: list[Tri] = []  # None for one that is an operand on some paths only
        self.plain: list[Node] = []  # of numbers and arrays that came from tensors
        self.depth = 0

    def encode_call(
        self, arguments: Arguments
    ) -> tuple[tuple[Argument, ...], tuple[tuple[str, Argument], ...]]:
        positional = tuple(map(self.encode, arguments.positional))
        if not arguments.keywords:
            return positional, ()
        return positional, tuple([(name, self.encode(value)) for name, value in arguments.keywords.items()])

    def encode(self, value: Value, certain: Tri = True) -> Argument:
        if type(value) is Tensor:
            return self.operand(value, certain)
        if isinstance(value, Const):
            return value.value
        if type(value) is Unknown:
            return self._unknown(value, certain)
        if type(value) is Tuple or type(value) is List:
            return self._sequence(value, certain)
        if type(value) is Slice:
            return signature.Slice(*(self._bound(part) for part in (value.start, value.stop, value.step)))
        if type(value) is Range:
            return (Blank.INT, Blank.MORE)
        if type(value) is Union:
            return self._either(value, certain)
        name = dtype_name(value)
        return Blank.OTHER if name is None else DType(name)

    def operand(self, tensor: Tensor, certain: Tri = True) -> Operand:
        self.values.append(tensor)
        self.certain.append(certain)
        flag, meta = node_of(self.cx, tensor).requires_grad, tensor.meta
        tracked = flag if self.records and certain else both(both(flag, self.records), certain)
        return Operand(tracked, meta.dtype or ("floating" if flag else None), meta.shape, meta.contiguous)

    def _unknown(self, value: Unknown, certain: Tri) -> Argument:
        if value.kind is not Kind.ANY and value.kind is not Kind.BATCH:
            if value.node is not None:
                self.plain.append(value.node)
            return _BLANKS.get(value.kind, Blank.OTHER)
        if isinstance(value.tensor, Tensor):
            return self.operand(value.tensor, certain)
        # It becomes a tensor only if the operator turns out to use it as one.
        self.values.append(value)
        self.certain.append(certain)
        tracked = value.node.requires_grad if value.node else None if value.kind is Kind.ANY else False
        return Operand(both(both(tracked, self.records), certain), None, None, None)

    def _sequence(self, value: Tuple | List, certain: Tri) -> Argument:
        if self.depth > 4 or (self.depth == 0 and is_too_large(self.cx, [value])):
            return Blank.OTHER
        self.depth += 1
        items = value.items
        encoded = [
            self.encode(present(v), None if type(v) is PossiblyUnbound else certain) for v in items.values
        ]
        self.depth -= 1
        return tuple(encoded) if items.exact else (*encoded, Blank.MORE)

    def _either(self, value: Union, certain: Tri) -> Argument:
        if may_be_tensor(value):
            tensor = tensor_of(self.cx, value)
            assert tensor is not None
            if all(may_be_tensor(option) for option in value.options):
                return self.operand(tensor, certain)
            # None in a tensor's place raises, unless it is an optional argument.
            needed = not self.values and all(may_be_tensor(o) or is_none(o) for o in value.options)
            encoded = self.operand(tensor, certain if needed else None)
            return encoded if needed else encoded._replace(shape=None)
        sequences = [option for option in value.options if type(option) is Tuple or type(option) is List]
        if not sequences:
            return Blank.OTHER
        merged = join_all(self.cx, (item for sequence in sequences for item in sequence.items.values))
        if merged is None or not may_be_tensor(merged):
            return Blank.OTHER
        return (self.encode(merged, None), Blank.MORE)

    @staticmethod
    def _bound(value: Value) -> Argument:
        return value.value if isinstance(value, Const) else Blank.INT
