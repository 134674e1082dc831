"""One rank's process for the length of a command: its peers, its display and what it must close."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from lightning.pytorch import LightningModule, Trainer

from cl_lightning.data.loading import RankInfo
from cl_lightning.trainer.launch import cluster
from cl_lightning.trainer.launch.ranks import Ranks
from cl_lightning.trainer.launch.signals import StopRequest
from cl_lightning.trainer.tracking.progress import ProgressDisplay
from cl_lightning.trainer.tracking.quiet import quiet_lightning


@dataclass(frozen=True)
class Process:
    """What a rank works with. `exits` closes what is opened later, when the command ends."""

    ranks: Ranks
    display: ProgressDisplay
    stop: StopRequest
    exits: ExitStack

    def defer_signals(self) -> None:
        """From now on, a signal stops all ranks together, at their next `poll`."""
        self.exits.enter_context(self.stop.listening())


@contextmanager
def launched(trainer: Trainer, model: LightningModule, show_progress: bool) -> Iterator[Process]:
    """Start the other ranks, if there are any, and connect this one to them."""
    cluster.check_allocation(trainer)
    strategy = trainer.strategy
    with quiet_lightning():
        if strategy.launcher:
            # Each rank runs the user's whole script, so there is no function to hand over.
            strategy.launcher.launch(lambda: None, trainer=trainer)
        with cluster.naming_lost_processes():
            strategy.connect(model)
            strategy.setup_environment()
            info = RankInfo(trainer.global_rank, trainer.world_size)
            with this_rank(trainer, info, show_progress) as process:
                yield process


@contextmanager
def this_rank(trainer: Trainer, info: RankInfo, show_progress: bool) -> Iterator[Process]:
    """Set up a rank whose peers, if it has any, are connected already."""
    with ExitStack() as exits:
        stop = StopRequest()
        ranks = Ranks(info, trainer.strategy.root_device, stop)
        exits.callback(ranks.close)
        display = ProgressDisplay(show_progress and ranks.is_first)
        exits.enter_context(display.shown())
        yield Process(ranks, display, stop, exits)
