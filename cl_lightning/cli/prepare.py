"""`cl-lightning prepare`."""

import logging
from collections.abc import Sequence

from cl_lightning.cli.flags import AcceptChangedCode, Imports, OverwriteRun
from cl_lightning.core.configured import import_modules
from cl_lightning.core.errors import UserError

logger = logging.getLogger(__name__)


def prepare(
    fit_flags: Sequence[str],
    imports: Imports = (),
    # These have no effect. They let any command line of `fit` be prepared as it stands.
    overwrite: OverwriteRun = False,
    accept_changed_code: AcceptChangedCode = False,
) -> None:
    """Fetch an experiment's weights and data, check its images, and fill the feature store."""
    from cl_lightning.config.fit_config import FitConfig
    from cl_lightning.core.seeding import run_seed
    from cl_lightning.data.streams.building import build_stream
    from cl_lightning.trainer.inference_trainer import InferenceTrainer
    from cl_lightning.trainer.precision import find_device
    from cl_lightning.trainer.preparation import checked_splits, fit_to_data
    from cl_lightning.trainer.tracking.announcement import announce_stream
    from cl_lightning.trainer.tracking.progress import ProgressDisplay

    import_modules(imports)
    config = FitConfig(fit_flags)
    components = config.instantiate()
    try:
        find_device(str(config.settings.trainer.accelerator))
    except UserError as error:  # A login node lacks the config's GPUs.
        logger.info("No feature is computed: %s", error)
        trainer = None
    else:
        trainer = components.make_trainer(
            InferenceTrainer, devices=1, num_nodes=1, strategy="auto", logger=False
        )

    method, data = components.method, components.data
    method.check(data.settings.scenario)
    fit_to_data(method, data.pipeline)
    display = ProgressDisplay(config.settings.trainer.enable_progress_bar)
    with display.shown():
        stream = build_stream(data.settings, run_seed(), track=display.track)
    stream.report_left_out()
    announce_stream(method, data.settings, checked_splits(method, stream))
    print("Ready: fit can start with these flags, without a network.", flush=True)
    if trainer is not None:
        trainer.fill_store(method, stream, data.pipeline)
