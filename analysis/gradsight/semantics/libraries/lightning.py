"""Lightning's names, and what does nothing or only logs. The rest is in `framework_models/lightning/`."""

from __future__ import annotations

from typing import Final

from gradsight.domain.values import NONE, Instance, Kind, Value, external
from gradsight.semantics.host import Arguments, Host, counter, invoke, scalar, unknown
from gradsight.semantics.modelling import HELPERS
from gradsight.semantics.plain_calls import report_result
from gradsight.semantics.registry import (
    FUNCTIONS,
    declare_class,
    declare_model,
    function,
    getter,
    method,
    required,
)

for _file, _names in {
    "module": "LightningModule LightningDataModule",
    "trainer": "Trainer",
    "strategies": "DDPStrategy",
    "finetuning": "BaseFinetuning BackboneFinetuning",
    "cli": "LightningCLI",
    "fabric": "Fabric",
}.items():
    declare_model(f"lightning.{_file}", *(f"lightning.{name}" for name in _names.split()))

_MODULE: Final = "lightning.LightningModule"
_DATA_HOOKS: Final = "lightning.DataHooks"
_TRAINER: Final = "lightning.Trainer"
_FABRIC: Final = "lightning.Fabric"
_STRATEGY: Final = "lightning.Strategy"
_CALLBACK: Final = declare_class("lightning.Callback")

SHARED_HOOKS: Final = (  # of a module and of a callback
    *(
        f"on_{stage}{scope}_{moment}"
        for stage in ("train", "validation", "test", "predict")
        for scope in ("", "_epoch", "_batch")
        for moment in ("start", "end")
    ),
    *"on_fit_start on_fit_end on_before_backward on_after_backward on_before_optimizer_step".split(),
    *"on_before_zero_grad on_save_checkpoint on_load_checkpoint".split(),
)
# The callbacks that only watch. Any other one from a library may change the module.
WATCHING_CALLBACKS: Final = (
    *"Checkpoint ModelCheckpoint OnExceptionCheckpoint EarlyStopping LearningRateMonitor Timer".split(),
    *"ProgressBar TQDMProgressBar RichProgressBar ModelSummary RichModelSummary".split(),
    *"DeviceStatsMonitor ThroughputMonitor BasePredictionWriter SaveConfigCallback".split(),
)
_LOGGERS: Final = "CSV TensorBoard Wandb MLFlow Comet Neptune".split()


def _nothing(cx: Host, receiver: Instance, arguments: Arguments) -> Value:
    return NONE


def _report(cx: Host, arguments: Arguments) -> Value:
    return report_result(cx, "Lightning's logging", arguments.values())


method(Instance, _MODULE, *SHARED_HOOKS, "configure_model", "configure_callbacks", "configure_optimizers")(
    _nothing
)
method(Instance, _MODULE, "training_step", "validation_step", "test_step")(_nothing)
method(Instance, _DATA_HOOKS, "prepare_data", "setup", "teardown")(_nothing)
method(Instance, _CALLBACK, *SHARED_HOOKS, "__init__", "setup", "teardown", "on_exception")(_nothing)
method(Instance, _CALLBACK, "on_sanity_check_start", "on_sanity_check_end")(_nothing)
for _name in WATCHING_CALLBACKS:
    declare_class(f"lightning.{_name}", _CALLBACK)
function(*(f"lightning.{name}Logger" for name in _LOGGERS), "lightning.seed_everything")(_report)
function(*(f"lightning.rank_zero_{level}" for level in ("debug", "info", "warn")))(_report)
function("lightning.rank_zero_only")(lambda cx, arguments: required(arguments, 0, "fn"))
function("lightning.grad_norm")(lambda cx, _: unknown(cx, "it holds the norms of gradients", Kind.BATCH))
for _name in ("init_module", "init_tensor", "rank_zero_first", "sharded_model"):
    FUNCTIONS[f"{_FABRIC}.{_name}"] = lambda cx, _: invoke(cx, external("contextlib.nullcontext"))

for _owner, _methods in {
    _MODULE: "log log_dict print lr_schedulers",
    _TRAINER: "save_checkpoint print",
    _STRATEGY: "barrier",
    _FABRIC: "print log log_dict barrier save seed_everything",
}.items():
    method(Instance, _owner, *_methods.split())(lambda cx, _, arguments: _report(cx, arguments))

_RANKS: Final = ("global_rank", "local_rank", "node_rank")
for _owner in (_MODULE, _TRAINER, _STRATEGY, _FABRIC):
    getter(Instance, _owner, *_RANKS, "global_step")(lambda cx, _: counter(cx, 0))
    getter(Instance, _owner, "world_size", "num_devices", "num_nodes")(lambda cx, _: counter(cx, 1))
    getter(Instance, _owner, "is_global_zero")(lambda cx, _: scalar(cx, Kind.BOOL))
    getter(Instance, _owner, "logger", "loggers")(lambda cx, _: unknown(cx, kind=Kind.PLAIN))
getter(Instance, _MODULE, "dtype", "on_gpu", "hparams_initial")(lambda cx, _: unknown(cx, kind=Kind.PLAIN))
getter(Instance, _TRAINER, *"training validating testing predicting sanity_checking is_last_batch".split())(
    lambda cx, _: scalar(cx, Kind.BOOL)
)
getter(
    Instance,
    _TRAINER,
    *"max_epochs min_epochs max_steps min_steps estimated_stepping_batches num_training_batches".split(),
    *"num_val_batches num_test_batches log_every_n_steps log_dir default_root_dir ckpt_path state".split(),
    *"checkpoint_callback early_stopping_callback lr_scheduler_configs precision fast_dev_run".split(),
)(lambda cx, _: unknown(cx, kind=Kind.PLAIN))
getter(
    Instance,
    _TRAINER,
    *"callback_metrics logged_metrics progress_bar_metrics".split(),
    *"train_dataloader val_dataloaders test_dataloaders predict_dataloaders".split(),
)(lambda cx, _: unknown(cx, "the trainer holds it", Kind.BATCH))


@method(Instance, "lightning.HyperparametersMixin", "save_hyperparameters")
def _save_hyperparameters(cx: Host, owner: Instance, arguments: Arguments) -> Value:
    """Not in the model, since it reads the variables of the function that calls it."""
    given = invoke(cx, external(f"{HELPERS}.arguments_of_caller"))
    return cx.call(
        cx.load(owner, "_save_hyperparameters"), arguments.with_positional([given, *arguments.positional])
    )
