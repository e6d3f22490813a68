"""`LightningCLI`, whose command line and config files may set any argument of the classes that it builds."""

from gradsight.modelling import driven_by, is_certain, is_known, library_class, unknown, unknown_plain

from gradsight.framework_models.lightning.trainer import Trainer, run_stages


@library_class("lightning.LightningCLI")
class LightningCLI:
    def __init__(
        self,
        model_class=None,
        datamodule_class=None,
        *args,
        trainer_defaults=None,
        subclass_mode_model=False,
        run=True,
        **kwargs,
    ):
        driven_by("Lightning")
        self.config = unknown_plain()
        self.before_instantiate_classes()
        is_chosen = is_known(model_class) and model_class is not None and is_certain(not subclass_mode_model)
        self.model = model_class(**unknown_plain()) if is_chosen else unknown("the command line chooses it")
        self.datamodule = unknown_plain()
        # As with no `Trainer` at all, callbacks from a config file are taken to leave the flags alone.
        callbacks = (
            trainer_defaults.get("callbacks") if is_certain(isinstance(trainer_defaults, dict)) else None
        )
        self.trainer = Trainer(**unknown_plain(), callbacks=callbacks)
        self.after_instantiate_classes()
        if run and is_chosen:
            run_stages(self.trainer, self.model, self.datamodule)

    def before_instantiate_classes(self):
        pass

    def after_instantiate_classes(self):
        pass
