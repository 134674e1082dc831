"""`cl-lightning fit`."""

from collections.abc import Mapping, Sequence
from typing import Any

from cl_lightning.cli.flags import AcceptChangedCode, Imports, OverwriteRun
from cl_lightning.core.configured import import_modules


def fit(
    fit_flags: Sequence[str],
    imports: Imports = (),
    overwrite: OverwriteRun = False,
    accept_changed_code: AcceptChangedCode = False,
) -> None:
    """Learn a stream of tasks. The same command again resumes the run, or prints its results."""
    import_modules(imports)
    train(fit_flags, {}, overwrite, accept_changed_code)


def train(
    fit_flags: Sequence[str], base: Mapping[str, Any], overwrite: bool, accept_changed_code: bool
) -> None:
    """Train as the flags say, laid over a `base` config, and print the results."""
    from cl_lightning.cli.printing import print_results
    from cl_lightning.config.fit_config import FitConfig
    from cl_lightning.trainer.trainer import StreamTrainer

    config = FitConfig(fit_flags, base)
    components = config.instantiate()
    trainer = components.make_trainer(StreamTrainer)
    results = trainer.fit(
        components.method,
        components.data,
        experiment=config.settings.experiment,
        trainer_config=config.trainer_config(),
        start_from=config.settings.start_from,
        overwrite=overwrite,
        accept_changed_code=accept_changed_code,
    )
    if trainer.is_global_zero:
        print_results(results)
