"""`cl-lightning fit`."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentError
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from cl_lightning.cli.printing import print_results
from cl_lightning.config.layers import Layers
from cl_lightning.config.mistakes import name_mistake
from cl_lightning.core.errors import CLLightningError, UserError, check_range
from cl_lightning.data.datamodule import TaskStreamDataModule
from cl_lightning.engine.tracking.quiet import quiet_lightning
from cl_lightning.engine.trainer import StreamTrainer
from cl_lightning.methods.bases.method import Method


class FitParser(LightningCLI):
    """Builds the trainer, the method and the data module from a command line."""

    def __init__(
        self,
        arguments: Sequence[str],
        base: Mapping[str, Any] | None = None,
        command: Callable[..., None] | None = None,
    ) -> None:
        self._arguments, self._base = arguments, base
        command = command or fit
        super().__init__(
            Method,
            TaskStreamDataModule,
            trainer_class=StreamTrainer,
            subclass_mode_model=True,
            seed_everything_default=1,
            save_config_callback=None,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
            run=False,
            parser_kwargs={
                "prog": f"cl-lightning {command.__name__}",
                "description": command.__doc__,
                "exit_on_error": False,
                "allow_abbrev": False,
            },
        )

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument(
            "--experiment",
            type=str | None,
            help="Names the default run folder and the W&B group. By default, the first config.",
        )
        parser.add_argument(
            "--start_from",
            type=str | None,
            help="A run whose learned state this one starts from. `cl-lightning extend` sets it.",
        )

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        if not self._arguments:
            raise UserError(f"Give an experiment, as in: {parser.prog} --config quickstart")
        if any(word.startswith("--ckpt_path") for word in self._arguments):
            raise UserError(
                "fit resumes by itself: give the run as --trainer.default_root_dir. "
                "To add tasks to a run, use extend."
            )
        layers = Layers(self._arguments, self._base)
        try:
            self.config = parser.parse_args(layers.arguments)
        except ArgumentError as error:
            name_mistake(layers.settings, parser.get_defaults().keys())
            raise UserError(str(error)) from error
        check_range("seed_everything", self.config.seed_everything, at_least=0, below=2**32)

    def instantiate_classes(self) -> None:
        try:
            super().instantiate_classes()
        except (ValueError, TypeError, MisconfigurationException) as error:
            # jsonargparse wraps what a constructor raises; Lightning's trainer raises these.
            cause: BaseException | None = error
            while cause and not isinstance(cause, CLLightningError):
                cause = cause.__cause__
            raise cause or UserError(str(error)) from None

    def trainer_config(self) -> dict[str, Any]:
        """Return the trainer's settings that differ from the defaults, as plain data."""
        config, defaults = yaml.safe_load(self.parser.dump(self.config)), self.parser.get_defaults()
        changed = {k: v for k, v in config["trainer"].items() if v != defaults.trainer[k]}
        if folder := changed.get("default_root_dir"):
            changed["default_root_dir"] = str(Path(folder).expanduser().absolute())
        return changed


def fit(arguments: Sequence[str]) -> None:
    """Learn a stream of tasks. The same command again resumes the run, or prints its results."""
    run_fit(arguments)


def run_fit(arguments: Sequence[str], base: Mapping[str, Any] | None = None) -> None:
    """Train as a command line says, laid over a `base` config."""
    with quiet_lightning():
        cli = FitParser(arguments, base)
    trainer = cli.trainer
    assert isinstance(trainer, StreamTrainer)
    results = trainer.fit(
        cli.model,
        cli.datamodule,
        experiment=cli.config.experiment,
        trainer_config=cli.trainer_config(),
        start_from=cli.config.start_from,
    )
    if trainer.is_global_zero:
        print_results(results)
