"""`cl-lightning prepare`."""

from collections.abc import Sequence

from cl_lightning.cli.fit import FitParser
from cl_lightning.engine.preparation import checked_splits, fit_to_data
from cl_lightning.engine.tracking.announcement import announce_stream
from cl_lightning.engine.tracking.progress import ProgressDisplay
from cl_lightning.engine.tracking.quiet import quiet_lightning


class _WithoutTrainer(FitParser):
    """Builds no trainer: the machine that has the network need not have the config's GPUs."""

    def instantiate_trainer(self, **kwargs: object) -> None:  # type: ignore[override]
        return None


def prepare(arguments: Sequence[str]) -> None:
    """Fetch an experiment's weights and data and check its images, so that fit needs no network."""
    with quiet_lightning():
        cli = _WithoutTrainer(arguments, command=prepare)
    method, data = cli.model, cli.datamodule
    method.check(data.scenario)
    fit_to_data(method, data)
    display = ProgressDisplay(cli.config.trainer.enable_progress_bar)
    with display.shown():
        data.setup(track=display.track)
    announce_stream(method, data, checked_splits(method, data))
    print("Ready: fit can start with these flags, without a network.")
