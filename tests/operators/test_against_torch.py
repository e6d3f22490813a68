"""Every definite fact in a prediction is what torch does, and few calls go unanswered."""

import itertools
import random

import pytest
import torch

from gradsight.semantics.operators.dtypes import promote
from gradsight.semantics.operators.layers import layer_bases
from gradsight.semantics.operators.predict import GET_ITEM, knows, predict
from tests.operators import layer_cases
from tests.operators.judge import faults, truth_of
from tests.operators.trials import Trial, call_trials, layer_trials, operator_trials
from tools.operator_table import names, samples
from tools.operator_table.calls import abstract, call, dtype_name
from tools.operator_table.own_samples import index, real
from tools.operator_table.variations import with_gaps

pytestmark = pytest.mark.torch


@pytest.fixture(autouse=True)
def _one_thread():
    """On tiny tensors and a busy machine, more threads only wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def assert_sound_and_useful(trials: list[Trial], at_least: int, named: float) -> None:
    assert [(trial.faults, trial.description) for trial in trials if trial.faults] == []
    known = [trial for trial in trials if trial.fully_known]
    answered = [trial.prediction for trial in known if trial.is_answered]
    assert len(known) >= at_least
    assert len(answered) >= 0.98 * len(known)
    recording = [
        prediction
        for prediction in answered
        if prediction.frees is not False or prediction.outputs[0].grad_fn
    ]
    assert sum(prediction.outputs[0].grad_fn is not None for prediction in recording) >= named * len(
        recording
    )


def test_operators():
    samples.seed(1)
    trials = [
        trial
        for name in filter(knows, names.tensor_names())
        for trial in operator_trials(name, 3, random.Random(name))
    ]
    assert_sound_and_useful(trials, at_least=3000, named=0.85)


@pytest.fixture(scope="module")
def cases():
    return layer_cases.cases()


def test_layers(cases):
    rng = random.Random(0)
    trials = []
    for name, found in cases.items():
        before = len(trials)
        for made, given in rng.choices(found, k=6):
            trials += layer_trials(name, made, given, rng.random() < 0.5, rng)
        assert any(trial.is_answered for trial in trials[before:]), name
    assert_sound_and_useful(trials, at_least=800, named=0.7)


def test_layers_hold_the_tensors_that_torch_gives_them(cases):
    for name, found in cases.items():
        for made, given in found[:: len(found) // 8 + 1]:
            module, layer = layer_cases.built(name, made), layer_cases.described(name, made)
            if "Lazy" in name:
                module(*given.args, **given.kwargs)
            actual = dict(itertools.chain(module.named_parameters(), module.named_buffers()))
            held = [tensor for tensor in layer.tensors if tensor.present]
            assert layer.complete, (name, made)
            assert [tensor.name for tensor in held] == list(actual), name
            for tensor in held:
                real_tensor = actual[tensor.name]
                assert tensor.is_buffer != isinstance(real_tensor, torch.nn.Parameter)
                assert (tensor.dtype or "float32") == dtype_name(real_tensor.dtype), (name, tensor)
                sizes = zip(tensor.shape, real_tensor.shape, strict=True) if tensor.shape is not None else ()
                assert all(size in (None, true) for size, true in sizes), (name, tensor)


def test_layer_bases_are_ancestors():
    for name, layer in names.layer_classes().items():
        bases = {eval(base, {"torch": torch}) for base in layer_bases(name)}
        assert bases == set(layer.__mro__[:-1])


def random_index(rng: random.Random):
    bounds = [None, None, 0, 1, -1, 3, 9, -9]
    return rng.choice(
        [
            rng.randrange(-2, 2),
            slice(None),
            slice(rng.choice(bounds), rng.choice(bounds), rng.choice([None, None, 1, 2])),
            slice(rng.choice(bounds), rng.choice(bounds)),
            None,
            ...,
            rng.choice([[0, 1], [[0], [1]], [True, False, True], True]),
            rng.choice([index(2), index(2, 2), index(2, 2, 1), real(3) > 0.3, real(3, 3) > 0.3]),
        ]
    )


def test_indexing():
    samples.seed()
    rng = random.Random(0)
    trials = []
    for _ in range(2500):
        tensor = real(*rng.choices([1, 3, 3], k=rng.randrange(5)))
        items = tuple(random_index(rng) for _ in range(rng.randrange(4)))
        is_single = len(items) == 1 and not isinstance(items[0], list) and rng.random() < 0.7
        subscript = call(
            with_gaps(tensor) if rng.random() < 0.2 else tensor, items[0] if is_single else items
        )
        trials += call_trials(GET_ITEM, subscript, rng)
    assert_sound_and_useful(trials, at_least=1000, named=0.7)


def test_promotion():
    dtypes = [
        torch.bool,
        torch.uint8,
        torch.int8,
        torch.int64,
        torch.half,
        torch.bfloat16,
        torch.float,
        torch.double,
    ]
    tensors = [torch.ones(shape, dtype=dtype) for dtype in dtypes for shape in ((), (1,))]
    for left, right in itertools.product(tensors, [*tensors, True, 2, 2.5]):
        expected = dtype_name(torch.result_type(left, right))
        assert promote([abstract(left), abstract(right)], "float32") == expected, (left, right)


def test_the_judge_notices_false_claims():
    truth = truth_of(torch.mul, call(real(2), real(2)), [True, False])
    tensor = abstract(real(2))
    wrong = predict("torch.add", (tensor._replace(requires_grad=True), tensor), (), "float32")
    assert set(faults(wrong, truth, [0, 1])) == {"frees", "saved[1]", "outputs[0].grad_fn"}
