"""`cl-lightning prepare`."""

import logging
from typing import Any

from lightning.pytorch import Trainer

from cl_lightning.cli.parser import Given
from cl_lightning.config.fit_parser import FitParser
from cl_lightning.core.configured import import_modules
from cl_lightning.core.errors import UserError
from cl_lightning.core.seeding import run_seed
from cl_lightning.data.streams.building import build_stream
from cl_lightning.trainer.inference_trainer import InferenceTrainer
from cl_lightning.trainer.precision import find_device
from cl_lightning.trainer.preparation import checked_splits, fit_to_data
from cl_lightning.trainer.tracking.announcement import announce_stream
from cl_lightning.trainer.tracking.progress import ProgressDisplay
from cl_lightning.trainer.tracking.quiet import quiet_lightning

logger = logging.getLogger(__name__)


class _OnOneDevice(FitParser):
    """Builds no trainer if this machine lacks the config's GPUs, as a login node does."""

    def instantiate_trainer(self, **kwargs: Any) -> Trainer | None:  # type: ignore[override]
        try:
            find_device(str(self.config.trainer.accelerator))
        except UserError as error:
            logger.info("No feature is computed: %s", error)
            return None
        self.trainer_class = InferenceTrainer
        return super().instantiate_trainer(devices=1, num_nodes=1, strategy="auto", logger=False)


def prepare(given: Given) -> None:
    import_modules(given["import"])
    with quiet_lightning():
        cli = _OnOneDevice(given["rest"], topic=given["help"])
    method, data = cli.model, cli.datamodule
    method.check(data.settings.scenario)
    fit_to_data(method, data.pipeline)
    display = ProgressDisplay(cli.config.trainer.enable_progress_bar)
    with display.shown():
        stream = build_stream(data.settings, run_seed(), track=display.track)
    stream.report_left_out()
    announce_stream(method, data.settings, checked_splits(method, stream))
    print("Ready: fit can start with these flags, without a network.", flush=True)
    if isinstance(cli.trainer, InferenceTrainer):
        cli.trainer.fill_store(method, stream, data.pipeline)
