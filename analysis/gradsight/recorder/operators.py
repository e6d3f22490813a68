"""Records each call of a torch operator as nodes of the graph, through a `TorchFunctionMode`."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from gradsight.recorder import crashes
from gradsight.recorder.interception import is_compiling, is_traced, without_modes
from gradsight.recorder.records import amend
from gradsight.recorder.syntax import is_running_total, may_be_reset
from gradsight.recorder.tensors import TensorState, dtype_of, link, tensors_in, version_of
from gradsight.source.spans import Span
from gradsight.trace.events import Accumulation, Operation
from gradsight.trace.graph import Conversion, Cut, Node, Origin
from gradsight.trace.labels import LOSS_ENDINGS
from gradsight.trace.measurements import GraphCut
from gradsight.trace.points import ProgramPoint

if TYPE_CHECKING:
    from gradsight.recorder.session import Recorder

_TENSOR_ATTRIBUTES = frozenset("data grad T mT H mH real imag".split())
_QUERIES = frozenset(
    "size dim ndimension numel nelement stride is_contiguous is_floating_point is_complex element_size "
    "data_ptr storage_offset untyped_storage get_device is_inference __len__ __hash__ __repr__ __format__ "
    "_set_grad_enabled __reduce_ex__ device _parse_to backward".split()
)
# These take only the shape, the dtype or the device of their other tensors, or of all.
_FIRST_ONLY = frozenset("to type_as view_as expand_as reshape_as".split())
_CONVERSIONS = frozenset("to type type_as float double half bfloat16 cuda cpu".split())
_COPIES = frozenset("tensor as_tensor asarray new_tensor".split())
_SUMS = frozenset("add add_ sub sub_ __rsub__".split())
_NUMBERS = frozenset("item tolist __float__".split())
_ARRAYS = frozenset("numpy __array__".split())
_STEP_FUNCTIONS = frozenset("round floor ceil trunc sign sgn fix normal bernoulli poisson".split())
# torch hands a mode `x * y` as `x.mul(y)`.
_SYMBOLS = {
    **{name: f"__{name}__" for name in ("add", "sub", "mul", "matmul")},
    **{f"{name}_": f"__i{name}__" for name in ("add", "sub", "mul")},
    "div": "__truediv__",
    "div_": "__itruediv__",
}
_MOST_LOSSES = 16  # from one place in one round
_PLAIN = (bool, int, float, str)


class Operator(NamedTuple):
    name: str  # "add_"; for an attribute "grad" or "grad="
    label: str  # "torch.Tensor.add_"
    is_query: bool  # it changes no tensor and gives none
    is_factory: bool  # its result does not depend on the values of its tensors


def _describe(function: Any) -> Operator:
    name = getattr(function, "__name__", type(function).__name__)
    if name in ("__get__", "__set__", "__delete__"):
        attribute = getattr(function.__self__, "__name__", "")
        is_query = name == "__get__" and attribute not in _TENSOR_ATTRIBUTES
        return Operator(attribute + "=" * (name != "__get__"), f"torch.Tensor.{attribute}", is_query, False)
    module = getattr(function, "__module__", None) or "torch"
    if (
        getattr(function, "__qualname__", "").startswith(("Tensor", "_TensorBase"))
        or module == "torch._tensor"
    ):
        module = "torch.Tensor"
    module = {"torch._C._nn": "torch.nn.functional", "torch.functional": "torch"}.get(module, module)
    if module.startswith("torch._C._"):  # linalg, special and fft
        module, name = f"torch.{module[10:]}", name.removeprefix(f"{module[10:]}_")
    is_factory = name.endswith("_like") or (name.startswith("new") and name != "new_tensor")
    is_query = name in _QUERIES
    return Operator(
        "autograd.grad" if module == "torch.autograd" else name, f"{module}.{name}", is_query, is_factory
    )


def _constants(args: Any, kwargs: dict[str, Any]) -> tuple[object, ...]:
    named = [(key, value) for key, value in kwargs.items() if type(value) in _PLAIN]
    return (*[value if type(value) in _PLAIN else None for value in args], *named)


class OperatorMode(TorchFunctionMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder, self._interceptor = recorder, recorder.interceptor
        self._stack, self._graph, self._log = recorder.stack, recorder.graph, recorder.log
        self._operators: dict[Any, Operator] = {}
        self._totals: dict[Span, bool] = {}
        self._observers = {
            **recorder.attributes.observers,
            "autograd.grad": recorder.backward.observe_grad,
        }

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        interceptor = self._interceptor
        if is_compiling() or interceptor.suspensions or not interceptor.is_active:
            return func(*args, **kwargs)
        operator = self._operators.get(func) or self._operators.setdefault(func, _describe(func))
        if operator.is_query:
            return func(*args, **kwargs)
        if is_traced():
            if not torch._C._is_tracing():
                self._recorder.unseen["code inside `torch.func`"] = None
            return func(*args, **kwargs)
        if observer := self._observers.get(operator.name):
            return interceptor.observe(observer, func, args, kwargs)
        try:
            with without_modes():
                tensors = [*tensors_in(args), *tensors_in(kwargs)] if kwargs else [*tensors_in(args)]
                states = [self._graph.of(tensor) for tensor in tensors]
                versions = [version_of(tensor) for tensor in tensors]
        except RuntimeError:
            return func(*args, **kwargs)  # torch refuses to give the `grad_fn` of some stale views
        except Exception as fault:
            interceptor.on_fault(fault)
        if not interceptor.is_active:
            return func(*args, **kwargs)
        interceptor.suspensions += 1
        try:
            result = func(*args, **kwargs)
        except Exception as error:
            interceptor.safely(crashes.note_refusal, self._recorder, error, operator.label, states)
            raise
        finally:
            interceptor.suspensions -= 1
        try:
            with without_modes():
                self._record(operator, args, kwargs, tensors, states, versions, result)
        except RuntimeError:
            pass  # as above; its result is met again when it is used
        except Exception as fault:
            interceptor.on_fault(fault)
        return result

    def _record(
        self,
        operator: Operator,
        args: Any,
        kwargs: dict[str, Any],
        tensors: list[Any],
        states: list[TensorState],
        versions: list[int],
        result: Any,
    ) -> None:
        known, name = self._graph.states.values, operator.name
        written = [index for index, tensor in enumerate(tensors) if version_of(tensor) != versions[index]]
        if operator.label.startswith("torch.distributed.") and "gather" in name:
            self._record_gather(operator, tensors, states)
            return
        if name in _NUMBERS or name in _ARRAYS:
            self._recorder.exports.add(operator.label, name in _NUMBERS, states[0], result)
            return
        outputs = [tensor for tensor in tensors_in(result) if id(tensor) not in known]
        if not (outputs or written):
            return
        at = self._stack.now(of_operator=True)
        sources = states[:1] if name in _FIRST_ONLY else states
        sources = [] if operator.is_factory else sources[1:] if name == "new_tensor" else sources
        numbers = self._recorder.exports.nodes_of(args)
        if name in _SUMS and not numbers and not at.by_framework and states[0].node.scalar:
            numbers = self._recorder.exports.terms_of(args)
        inputs = (*[state.node for state in sources], *numbers)
        operands = [(state.node, state.storage) for state in states]
        from_gradient = any(state.from_gradient for state in sources)
        nodes = []
        for index in written:
            # A batch norm's statistics change too, but only the first operand or `out` gets the result.
            is_result = not outputs or tensors[index] is result
            nodes += self._write(
                operator, at, tensors[index], states[index], inputs, is_result, from_gradient
            )
            if is_result:
                self._recorder.attributes.note_write(at, name, args, states[index], from_gradient)
        for output in outputs:
            state = self._output(operator, at, output, inputs, tensors, states, kwargs)
            if from_gradient:
                state.from_gradient = True
            nodes.append((state, output))
        for state, tensor in nodes:
            node = state.node
            if node.at is at:
                amend(node, constants=_constants(args, kwargs), keywords=tuple(kwargs))
            if node.grad_fn is not None:
                link(tensor, node, [*operands, (node, state.storage)])
        if nodes:
            self._note_use(nodes[0][0], sources, inputs)

    def _cut(self, operator: Operator, at: ProgramPoint, inputs: tuple[Node, ...]) -> Cut | None:
        """Why the result, which has no `grad_fn`, is not tracked."""
        if operator.name in _COPIES and inputs:
            return Cut.COPY
        if not any(source.requires_grad for source in inputs):
            return None
        if operator.name in ("detach", "data", "__deepcopy__"):
            return {"detach": Cut.DETACH, "data": Cut.DATA}.get(operator.name, Cut.COPY)
        return Cut.DISCRETE if at.mode.records else Cut.MODE

    def _node(self, operator: Operator, at: ProgramPoint, tensor: Any, inputs: tuple[Node, ...]) -> Node:
        cut = self._cut(operator, at, inputs) if tensor.grad_fn is None else None
        origin = Origin.OPERATION if inputs else Origin.CREATED
        label = operator.label
        if cut is Cut.DETACH and self._stack.torch_entry() == "state_dict":
            label = "torch.nn.Module.state_dict"
        elif operator.name in _SYMBOLS and isinstance(
            self._stack.current.site.node, (ast.BinOp, ast.AugAssign)
        ):
            label = f"torch.Tensor.{_SYMBOLS[operator.name]}"
        node = self._graph.node(origin, label, at, tensor, inputs, cut)
        if operator.name.rstrip("_") in _STEP_FUNCTIONS and node.grad_fn:
            amend(node, zero_gradient=True)
        if (target := self._stack.current.site.target) and not at.by_framework and operator.name != "unbind":
            amend(node, name=target)
        return node

    def _output(
        self,
        operator: Operator,
        at: ProgramPoint,
        output: Any,
        inputs: tuple[Node, ...],
        tensors: list[Any],
        states: list[TensorState],
        kwargs: dict[str, Any],
    ) -> TensorState:
        node, name = self._node(operator, at, output, inputs), operator.name
        is_view = output._base is not None and bool(tensors) and _shares_base(output, tensors[0])
        state = self._graph.add(
            output, node, states[0].storage if is_view or name in ("detach", "data") else None
        )
        if is_view:
            amend(state.record, viewed=at)
        if name in _CONVERSIONS and tensors:
            amend(node, conversion=_conversion(tensors[0], output))
        if name in _COPIES and kwargs.get("requires_grad"):
            amend(node, requires_grad=False)
            self._graph.set_flag(state, output, at._replace(time=self._stack.now().time))
        return state

    def _write(
        self,
        operator: Operator,
        at: ProgramPoint,
        tensor: Any,
        state: TensorState,
        inputs: tuple[Node, ...],
        is_result: bool,
        from_gradient: bool,
    ) -> list[tuple[TensorState, Any]]:
        """The tensors that the write gives a new node. A trainable leaf keeps its own."""
        state.version = version_of(tensor)
        state.storage.note_write(at, operator.label)
        is_trainable_leaf = state.node.is_leaf and (state.node.requires_grad or state.record.is_parameter)
        is_untracked_write = tensor.grad_fn is not None and not at.mode.records
        if not is_result or (is_trainable_leaf and tensor.grad_fn is None) or is_untracked_write:
            return []
        state.move_to(self._node(operator, at, tensor, inputs))
        state.from_gradient = from_gradient
        changed = [(state, tensor)]
        if (base := tensor._base) is not None and (whole := self._graph.states.get(base)) is not None:
            if base.grad_fn is not None or not (whole.node.requires_grad or whole.record.is_parameter):
                later = at._replace(time=self._stack.now().time)
                whole.move_to(self._node(operator, later, base, (whole.node, state.node)))
                whole.version = state.version
                changed.append((whole, base))
        return changed

    def _record_gather(self, operator: Operator, tensors: list[Any], states: list[TensorState]) -> None:
        """A collective fills its outputs behind autograd's back."""
        tracked = tuple(state.node for state in states if state.node.requires_grad)
        at = self._stack.now(of_operator=True)
        for tensor, state in zip(tensors, states) if tracked else ():
            if not tensor.requires_grad:
                state.move_to(
                    self._graph.node(Origin.OPERATION, operator.label, at, tensor, tracked, Cut.COPY)
                )

    def _note_use(self, result: TensorState, sources: list[TensorState], inputs: tuple[Node, ...]) -> None:
        node, recorder = result.node, self._recorder
        for source in sources:
            if source.storage.leaf is source:
                recorder.functions.note_leaf(source)
                is_computation = not node.is_leaf or recorder.modules.running or node.cut is Cut.DETACH
                if is_computation and not (node.is_leaf and source.last_use and not source.last_use.is_leaf):
                    source.last_use = node
        if node.cut is not None:
            if not all(source.is_leaf for source in inputs) and self._log.is_first((GraphCut, node.at.span)):
                self._log.add(GraphCut(node.at, node))
        elif node.grad_fn and node.label.endswith(LOSS_ENDINGS) and not node.at.by_framework:
            if self._log.count((Operation, node.at.span)) <= _MOST_LOSSES:
                self._log.add(Operation(node.at, node))
        elif node.grad_fn == "AddBackward0" and node.at.loop and not node.at.by_framework:
            if self._is_growing_total():
                self._note_total(node, inputs)

    def _is_growing_total(self) -> bool:
        call = self._stack.current
        if call.site.span not in self._totals:
            is_total = is_running_total(call.site)
            self._totals[call.site.span] = is_total and not may_be_reset(
                call.function.file, call.site.statement
            )
        return self._totals[call.site.span]

    def _note_total(self, total: Node, inputs: tuple[Node, ...]) -> None:
        """With one input, the total starts from a plain number."""
        item, previous = inputs[-1], inputs[0] if len(inputs) > 1 else None
        if previous is not None and item.name == total.name != previous.name:
            item, previous = previous, item
        if item.requires_grad:
            self._log.add(Accumulation(total.at, item, total, previous, None))


def _shares_base(view: Any, source: Any) -> bool:
    return view._base is source or view._base is source._base


def _conversion(before: Any, after: Any) -> Conversion | None:
    if before.dtype != after.dtype:
        return Conversion(f"{dtype_of(before)} to {dtype_of(after)}", False)
    return Conversion(f"{before.device} to {after.device}", False) if before.device != after.device else None
