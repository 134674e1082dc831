"""From the flags of `fit` to a trainer, a method and a data module."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentError
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

import cl_lightning
from cl_lightning.config.layers import Layers
from cl_lightning.config.mistakes import name_mistake
from cl_lightning.core.errors import UserError, check_range
from cl_lightning.data.datamodule import TaskStreamDataModule
from cl_lightning.methods.bases.method import Method
from cl_lightning.trainer.trainer import StreamTrainer


class FitParser(LightningCLI):
    """Builds the trainer, the method and the data module from a command line.

    With a `topic`, it prints the help for that section's flags, or for all, and exits.
    """

    def __init__(
        self,
        arguments: Sequence[str],
        base: Mapping[str, Any] | None = None,
        topic: str | None = None,
    ) -> None:
        self._arguments, self._base, self._topic = arguments, base, topic
        for name in cl_lightning.__all__:  # The parser knows only classes that have been imported.
            getattr(cl_lightning, name)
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
                "prog": "cl-lightning fit",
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
        if self._topic:
            start = "" if self._topic == "all" else f"--{self._topic}"
            entries = re.findall(r"(?m)^  -.*\n(?:   .*\n)*", parser.format_help())
            print("".join(x for x in entries if x.startswith(f"  {start}")), end="")
            parser.exit()
        layers = Layers(self._arguments, self._base)
        try:
            self.config = parser.parse_args(layers.arguments)
        except ArgumentError as error:
            name_mistake(layers.settings, parser.get_defaults().keys())
            raise UserError(str(error)) from error
        check_range("seed_everything", self.config.seed_everything, at_least=0, below=2**32)

    def instantiate_classes(self) -> None:
        # jsonargparse reports whatever a constructor raises as a value of the wrong type.
        raised: list[tuple[type, Exception]] = []

        def construct(cls: type, *args: Any, **kwargs: Any) -> Any:
            try:
                return cls(*args, **kwargs)
            except Exception as error:
                raised.append((cls, error))
                raise

        try:
            built = self.parser.instantiate(self.config, instantiators=[(construct, object, True)])
        except Exception as error:
            if not raised:
                raise UserError(str(error)) from error
            cls, cause = raised[0]
            if isinstance(cause, ValueError | TypeError | OSError | MisconfigurationException):
                raise UserError(f"{cls.__name__} cannot be built: {cause}") from cause
            raise cause from None
        self.config_init, self.datamodule, self.model = built, built.data, built.model
        try:
            self.trainer = self.instantiate_trainer()
        except (ValueError, TypeError, MisconfigurationException) as error:
            raise UserError(str(error)) from error
        except RuntimeError as error:
            if "--ntasks" not in str(error):  # So Lightning refuses a job from `sbatch -n`.
                raise
            raise UserError(str(error)) from error

    def trainer_config(self) -> dict[str, Any]:
        """Return the trainer's settings that differ from the defaults, as plain data."""
        config, defaults = yaml.safe_load(self.parser.dump(self.config)), self.parser.get_defaults()
        changed = {k: v for k, v in config["trainer"].items() if v != defaults.trainer[k]}
        if folder := changed.get("default_root_dir"):
            changed["default_root_dir"] = str(Path(folder).expanduser().absolute())
        return changed
