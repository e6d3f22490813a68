"""Programs that are half typed pass anything to anything. No prediction may raise."""

import random

from gradsight.semantics.operators import table
from gradsight.semantics.operators.arguments import operands_in
from gradsight.semantics.operators.binding import REQUIRED, TENSOR, Signature
from gradsight.semantics.operators.layers import construct, predict_layer
from gradsight.semantics.operators.predict import GET_ITEM, predict
from gradsight.semantics.operators.signature import Blank, DType, Operand, Slice

_PLAIN = [
    0,
    1,
    2,
    -1,
    -7,
    10**30,
    0.5,
    1e308,
    float("nan"),
    True,
    False,
    None,
    ...,
    "",
    "same",
    "i,j->k",
    "none",
]


def tensor(rng):
    shape = rng.choice([None, *(tuple(rng.choices([None, 0, 1, 3, 10**30], k=rank)) for rank in range(6))])
    dtype = rng.choice([None, "float32", "float32", "floating", "int64", "bool", "complex64", "float8_e5m2"])
    return Operand(rng.choice([True, False, None]), dtype, shape, rng.choice([True, False, None]))


def anything(rng):
    return rng.choice(
        [
            lambda: rng.choice(_PLAIN),
            lambda: rng.randrange(-2, 4),
            lambda: rng.choice([*Blank, DType("int64"), DType("qint8"), Operand(None, None, None, None)]),
            lambda: tensor(rng),
            lambda: tuple(anything(rng) for _ in range(rng.randrange(4))),
            lambda: Slice(*rng.choices([*_PLAIN, Blank.INT], k=3)),
        ]
    )()


def arguments(signature: Signature, rng):
    required = sum(REQUIRED in parameter.kinds for parameter in signature)
    args = tuple(
        tensor(rng) if (TENSOR in kinds or name == "input") and rng.random() < 0.9 else anything(rng)
        for name, kinds, _ in signature[:required]
    )
    return args, tuple((name, anything(rng)) for name, _, _ in signature[required:] if rng.random() < 0.2)


def check(prediction, *given):
    assert prediction is None or len(prediction.flows) == len(prediction.saved) == len(operands_in(given))


def test_operators(rounds=10):
    rng = random.Random(0)
    for name in list(table.lines_of(table.OPERATORS)) * rounds:
        args, kwargs = arguments(rng.choice(table.overloads_of(name)).signature, rng)
        check(predict(name, args, kwargs, None), args, kwargs)
        subscript = (tensor(rng), anything(rng))
        check(predict(GET_ITEM, subscript, (), None), subscript)


def test_layers(rounds=20):
    rng = random.Random(0)
    for name in list(table.lines_of(table.LAYERS)) * rounds:
        described = table.layer_class(name)
        layer = construct(name, *arguments(described.constructor, rng), open_arguments=rng.random() < 0.2)
        parameters = tuple(
            tensor(rng) for held in layer.tensors if held.present is not False and not held.is_buffer
        )
        args, kwargs = arguments(described.forward, rng)
        check(predict_layer(name, layer, parameters, args, kwargs, None, None), args, kwargs, parameters)
