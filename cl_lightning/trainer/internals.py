"""Every use of Lightning's private names, in one place. `pyproject.toml` bounds its version."""

import inspect

from lightning.pytorch import Trainer
from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.plugins.environments import ClusterEnvironment
from lightning.pytorch.strategies import DDPStrategy
from torch.nn.parallel import DistributedDataParallel


def keep_signal_handlers(trainer: Trainer) -> None:
    """Stop Lightning from installing its handlers, with which SIGTERM ends in status 0."""
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]


def set_global_step(trainer: Trainer, step: int) -> None:
    """Go on counting from `step`, for `trainer.global_step` and for what `self.log` records."""
    loop = trainer.fit_loop.epoch_loop
    loop.automatic_optimization.optim_progress.optimizer.step.total.completed = step
    loop._batches_that_stepped = step


def cluster_environment(trainer: Trainer) -> ClusterEnvironment:
    """Return what Lightning has detected or was given, which a single device's strategy lacks."""
    return trainer._accelerator_connector.cluster_environment


def prefix_of(logger: WandbLogger) -> str:
    return logger._prefix


def starts_ranks_as_scripts(strategy: DDPStrategy) -> bool:
    """Tell plain DDP from its spawn and fork variants, whose ranks live for one fit only."""
    return strategy._start_method == "popen"


def tune_ddp(strategy: DDPStrategy) -> None:
    """Set the defaults of the DDP wrapper that Lightning builds for each stage."""
    options = strategy._ddp_kwargs
    # This also stops DDP from reordering its buckets after one step, which would make a resumed
    # run round differently on three ranks or more.
    options.setdefault("find_unused_parameters", True)
    # The ranks' states are compared after every step of the plan, so no broadcast is needed.
    options.setdefault("init_sync", False)
    renamed = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
    options.setdefault("forward_sync_buffers" if renamed else "broadcast_buffers", False)
