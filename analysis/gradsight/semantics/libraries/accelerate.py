"""accelerate's names, and what only logs, saves or waits. The rest is in `framework_models/accelerate.py`."""

from __future__ import annotations

from typing import Final

from gradsight.domain.values import Instance, Kind, external
from gradsight.semantics.escapes import pure_result
from gradsight.semantics.host import counter, invoke, scalar, unknown
from gradsight.semantics.plain_calls import report_result
from gradsight.semantics.registry import declare_model, function, getter, method

_ACCELERATOR: Final = "accelerate.Accelerator"
declare_model("accelerate", _ACCELERATOR)

function("accelerate.set_seed", "accelerate.get_logger")(lambda cx, _: unknown(cx, kind=Kind.PLAIN))
method(
    Instance,
    _ACCELERATOR,
    *"print log init_trackers get_tracker end_training wait_for_everyone set_trigger check_trigger".split(),
    *"save save_model save_state register_for_checkpointing unscale_gradients free_memory clear".split(),
)(lambda cx, _, arguments: report_result(cx, "accelerate's logging", arguments.values()))
method(Instance, _ACCELERATOR, "main_process_first", "local_main_process_first", "join_uneven_inputs")(
    lambda cx, *_: invoke(cx, external("contextlib.nullcontext"))
)
method(Instance, _ACCELERATOR, "get_state_dict")(
    lambda cx, *_: unknown(cx, "it comes from a `state_dict()`", Kind.BATCH)
)
method(Instance, _ACCELERATOR, "reduce", "pad_across_processes")(
    lambda cx, _, arguments: pure_result(cx, "it depends on the number of processes", arguments.values())
)
getter(Instance, _ACCELERATOR, "process_index", "local_process_index")(lambda cx, _: counter(cx, 0))
getter(Instance, _ACCELERATOR, "num_processes")(lambda cx, _: counter(cx, 1))
getter(
    Instance,
    _ACCELERATOR,
    *"is_main_process is_local_main_process is_last_process use_distributed".split(),
    "optimizer_step_was_skipped",
)(lambda cx, _: scalar(cx, Kind.BOOL))
getter(Instance, _ACCELERATOR, "state", "distributed_type", "mixed_precision", "trackers", "project_dir")(
    lambda cx, _: unknown(cx, kind=Kind.PLAIN)
)
