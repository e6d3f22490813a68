"""Facts that stay decided when little is known. These need no torch."""

import subprocess
import sys

import pytest

from gradsight.semantics.operators.layers import construct, is_layer, predict_layer
from gradsight.semantics.operators.predict import depends_on_device, plain_result, predict
from gradsight.semantics.operators.signature import Alias, Blank, DType, Gradient, Operand, Packing, Slice

ANYTHING = Operand(None, None, None, None)
TRACKED = Operand(True, None, None, None)
DATA = Operand(False, "float32", (2, 3), True)
WEIGHT = DATA._replace(requires_grad=True)


def call(name, *args, **kwargs):
    return predict(f"torch.{name}", args, tuple(kwargs.items()), "float32")


def result(name, *args, **kwargs):
    (output,) = call(name, *args, **kwargs).outputs
    return output


def through(name, layer, *args, training=True):
    held = [tensor for tensor in layer.tensors if tensor.present is not False and not tensor.is_buffer]
    parameters = tuple(Operand(True, "float32", tensor.shape, True) for tensor in held)
    return predict_layer(name, layer, parameters, args, (), training, "float32")


def test_argmax_of_anything_is_a_cut():
    output = result("argmax", ANYTHING, dim=ANYTHING)
    assert (output.dtype, output.differentiable) == ("int64", False)


def test_mean_of_anything_is_a_scalar():
    output = result("Tensor.mean", ANYTHING)
    assert (output.shape, output.grad_fn) == ((), "MeanBackward0")


@pytest.mark.parametrize("requires_grad", [True, False, None])
def test_a_product_saves_one_factor_for_the_other(requires_grad):
    assert call("Tensor.__mul__", WEIGHT, DATA._replace(requires_grad=requires_grad)).saved == (
        requires_grad,
        True,
    )


def test_only_some_operators_free_their_graph():
    assert [call(f"Tensor.__{name}__", TRACKED, 2).frees for name in ("add", "mul")] == [False, True]


def test_an_integer_result_is_not_differentiable():
    assert result("sum", WEIGHT, dtype=DType("int64")).differentiable is False


def test_gradients_that_are_zero_or_missing():
    assert result("round", TRACKED).gradient is Gradient.ZERO
    assert result("div", TRACKED, 2, rounding_mode="floor").gradient is Gradient.ZERO
    assert result("div", TRACKED, 2).gradient is Gradient.NORMAL
    assert result("Tensor.__floordiv__", TRACKED, 2).gradient is Gradient.UNIMPLEMENTED


def test_the_overload_of_max_follows_its_second_argument():
    assert call("max", WEIGHT, 1).fields == ("values", "indices")
    assert call("max", WEIGHT, DATA).packing is Packing.TENSOR
    assert call("max", WEIGHT, ANYTHING).packing is Packing.UNKNOWN


def test_pieces_are_counted_when_sizes_are_known():
    assert [output.shape for output in call("split", WEIGHT, 2, dim=1).outputs] == [(2, 2), (2, 1)]
    assert call("split", TRACKED, 2).packing is Packing.REPEATED


@pytest.mark.parametrize(
    ("p", "training", "alias"),
    [
        (0.5, False, Alias.SELF),
        (0.0, True, Alias.SELF),
        (0.5, True, Alias.FRESH),
        (Blank.FLOAT, False, Alias.SELF),
        (0.5, Blank.OTHER, Alias.SELF_OR_NEW),
    ],
)
def test_dropout_may_return_its_input(p, training, alias):
    assert result("nn.functional.dropout", TRACKED, p, training).alias is alias


def test_reshape_is_a_view_only_of_a_contiguous_tensor():
    assert result("reshape", WEIGHT, (-1,)).alias is Alias.VIEW
    assert result("reshape", WEIGHT._replace(contiguous=None), (-1,)).alias is Alias.VIEW_OR_FRESH


def test_an_unknown_size_is_no_operand():
    prediction = call("Tensor.view", TRACKED, ANYTHING, -1)
    assert (prediction.flows, prediction.outputs[0].shape) == ((True, False), (None, None))


def test_equal_numbers_of_different_types_are_cached_apart():
    assert [result("full", (2,), value).dtype for value in (1, 1.0, True)] == ["int64", "float32", "bool"]


def test_a_slice_and_a_tuple_are_cached_apart():
    indices = (Slice(None, None, None), (None, None, None))
    assert [result("Tensor.__getitem__", DATA, index).shape for index in indices] == [(2, 3), (1, 1, 1, 2, 3)]


@pytest.mark.parametrize(
    ("name", "args", "kwargs"),
    [
        ("no_such_function", (DATA,), {}),
        ("exp", (), {}),
        ("exp", ("text",), {}),
        ("sum", (DATA,), {"dims": 0}),
        ("nn.functional.mse_loss", (DATA, DATA), {"reduction": "median"}),
    ],
)
def test_a_call_that_torch_refuses_has_no_prediction(name, args, kwargs):
    assert call(name, *args, **kwargs) is None


def test_plain_results_and_device_dependence():
    assert plain_result("torch.Tensor.is_floating_point") == "bool"
    assert plain_result("torch.manual_seed") == "other"
    assert plain_result("torch.set_default_dtype") is None
    assert depends_on_device("torch.nn.functional.dropout")
    assert not depends_on_device("torch.add")


@pytest.mark.parametrize(
    ("shape", "grad_fn", "expected"),
    [
        ((None, None), "AddmmBackward0", (None, 4)),
        ((2, None, 3), "ViewBackward0", (2, None, 4)),
        (None, None, None),
    ],
)
def test_linear_follows_the_rank_of_its_input(shape, grad_fn, expected):
    layer = construct("torch.nn.Linear", (ANYTHING, 4), ())
    (output,) = through("torch.nn.Linear", layer, Operand(False, None, shape, True)).outputs
    assert (output.grad_fn, output.shape, output.dtype) == (grad_fn, expected, "float32")


def test_open_arguments_leave_settings_unknown():
    layer = construct("torch.nn.Linear", (3, 4), (), open_arguments=True)
    assert [tensor.present for tensor in layer.tensors] == [True, None]
    assert through("torch.nn.Linear", layer, DATA).flows == (True, True, None)
    assert not construct("torch.nn.LSTM", (3, 4), (), open_arguments=True).complete


def test_containers_are_no_layers():
    assert is_layer("torch.nn.Identity")
    assert not is_layer("torch.nn.Sequential")


def test_predicting_does_not_import_torch():
    program = (
        "import sys; from gradsight.semantics.operators import layers, predict;"
        "assert predict.predict('torch.zeros', (2,), (), None); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
