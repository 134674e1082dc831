"""`cl-lightning fit`."""

from collections.abc import Mapping
from typing import Any

from cl_lightning.cli.parser import Given
from cl_lightning.cli.printing import print_results
from cl_lightning.config.fit_parser import FitParser
from cl_lightning.core.configured import import_modules
from cl_lightning.trainer.tracking.quiet import quiet_lightning
from cl_lightning.trainer.trainer import StreamTrainer


def fit(given: Given, base: Mapping[str, Any] | None = None) -> None:
    """Train as a command line says, laid over a `base` config."""
    import_modules(given["import"])
    with quiet_lightning():
        cli = FitParser(given["rest"], base, given.get("help"))
    trainer = cli.trainer
    assert isinstance(trainer, StreamTrainer)
    results = trainer.fit(
        cli.model,
        cli.datamodule,
        experiment=cli.config.experiment,
        trainer_config=cli.trainer_config(),
        start_from=cli.config.start_from,
        overwrite=given["overwrite"],
        accept_changed_code=given["accept_changed_code"],
    )
    if trainer.is_global_zero:
        print_results(results)
