"""`cl-lightning prepare`."""

from collections.abc import Sequence

from cl_lightning.cli.fit import FitParser
from cl_lightning.data.streams.cutting import number_tasks
from cl_lightning.engine.preparation import check_recipe, fit_to_data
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
    splits = number_tasks(data.portions, data.scenario)
    method.check_tasks(tasks := [split.task for split in splits])
    check_recipe(method, tasks)
    announce_stream(method, data, splits)
    print("Ready: fit can start with these flags, without a network.")
