"""From the flags of `fit` to a method, a data module and a trainer."""

from argparse import SUPPRESS
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import yaml
from jsonargparse import ArgumentError
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import seed_everything
from lightning.pytorch.cli import LightningArgumentParser

import cl_lightning
from cl_lightning.config.layers import Layers
from cl_lightning.config.mistakes import SECTIONS, SEED, reword
from cl_lightning.core.errors import UserError, check_range
from cl_lightning.core.settings import setting_types
from cl_lightning.data.datamodule import TaskStreamDataModule
from cl_lightning.methods.bases.method import Method
from cl_lightning.trainer.tracking.quiet import quiet_lightning
from cl_lightning.trainer.trainer import StreamTrainer

AnyTrainer = TypeVar("AnyTrainer", bound=StreamTrainer)


def section_parser(sections: Collection[str]) -> LightningArgumentParser:
    """Return a parser with the constructors' arguments as flags, for some of the sections."""
    for name in cl_lightning.__all__:  # The parser knows only classes that have been imported.
        getattr(cl_lightning, name)
    parser = LightningArgumentParser(
        prog="cl-lightning fit",
        usage=SUPPRESS,
        description="",
        exit_on_error=False,
        allow_abbrev=False,
        add_help=False,
    )
    for name in sections:
        parser.add_lightning_class_args(SECTIONS[name], name, subclass_mode=name == "model")
    return parser


@cache
def fit_parser() -> LightningArgumentParser:
    """Return the parser of a whole config. A study reads hundreds with it, so it is built once."""
    parser = section_parser(SECTIONS)
    parser.add_argument("-c", "--config", action="config", help="An experiment, or an overlay.")
    parser.add_argument(
        "--seed_everything", type=SEED, default=1, help="The run's seed. True draws one."
    )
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
    return parser


@dataclass(frozen=True)
class Components:
    """What a config describes. The trainer is made on request, as it needs the config's devices."""

    method: Method
    data: TaskStreamDataModule
    trainer_arguments: dict[str, Any]

    def make_trainer(self, cls: type[AnyTrainer], **overrides: Any) -> AnyTrainer:
        try:
            with quiet_lightning():
                return cls(**self.trainer_arguments | overrides)
        except (ValueError, TypeError, MisconfigurationException) as error:
            if "No supported gpu backend" in str(error):
                raise UserError(
                    "trainer.accelerator is 'gpu', but PyTorch finds no GPU. Check its driver, or "
                    "give --trainer.accelerator cpu."
                ) from error
            raise UserError(str(error)) from error
        except RuntimeError as error:
            if "--ntasks" not in str(error):  # So Lightning refuses a job from `sbatch -n`.
                raise
            raise UserError(str(error)) from error


class FitConfig:
    """The settings that the flags of `fit` give, laid over a `base` config."""

    def __init__(self, flags: Sequence[str], base: Mapping[str, Any] | None = None) -> None:
        self._parser = fit_parser()
        layers = Layers(flags, base)
        try:
            self.settings = self._parser.parse_args(layers.arguments)
        except ArgumentError as error:
            if any(flag.startswith("--print_config") for flag in flags):
                fit_parser.cache_clear()  # This parser would go on to print the next config.
            known_keys = list(self._parser.get_defaults().keys())
            if layers.model.method:
                known_keys += [f"model.{name}" for name in setting_types(layers.model.method)]
            raise UserError(reword(str(error), known_keys)) from error
        check_range("seed_everything", self.settings.seed_everything, at_least=0, below=2**32)

    def instantiate(self) -> Components:
        """Set the seed, and then build the classes that the settings name."""
        seed = self.settings.seed_everything
        if seed is not False:
            seed_everything(None if seed is True else seed, workers=True, verbose=False)

        # jsonargparse reports whatever a constructor raises as a value of the wrong type.
        failures: list[tuple[type, Exception]] = []

        def construct(cls: type, *args: Any, **kwargs: Any) -> Any:
            try:
                return cls(*args, **kwargs)
            except Exception as error:
                failures.append((cls, error))
                raise

        try:
            with quiet_lightning():
                built = self._parser.instantiate(
                    self.settings, instantiators=[(construct, object, True)]
                )
        except Exception as error:
            if not failures:
                raise UserError(str(error)) from error
            cls, cause = failures[0]
            if isinstance(cause, ValueError | TypeError | OSError | MisconfigurationException):
                raise UserError(f"{cls.__name__} cannot be built: {cause}") from cause
            raise cause from None
        return Components(built.model, built.data, {**built.trainer})

    def trainer_config(self) -> dict[str, Any]:
        """Return the trainer's settings that differ from the defaults, as plain data."""
        text = self._parser.dump(self.settings, skip_validation=True)  # Parsing has validated them.
        settings = yaml.safe_load(text)["trainer"]
        defaults = self._parser.get_defaults().trainer
        changed = {key: value for key, value in settings.items() if value != defaults[key]}
        if changed.get("default_root_dir"):
            folder = Path(changed["default_root_dir"])
            changed["default_root_dir"] = str(folder.expanduser().absolute())
        return changed
