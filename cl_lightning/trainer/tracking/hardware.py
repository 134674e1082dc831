"""What a run computes on, and warnings where that is not what its user will have meant."""

import logging
import time

import torch
from lightning.pytorch import Trainer

from cl_lightning.backbone.cache import FeatureCache
from cl_lightning.backbone.low_precision import LowPrecision
from cl_lightning.backbone.vit import Backbone
from cl_lightning.core.processor import device_name
from cl_lightning.data.loading import usable_workers
from cl_lightning.data.pipeline import ImagePipeline
from cl_lightning.trainer.precision import BFLOAT16, has_native_bfloat16, has_tf32

logger = logging.getLogger(__name__)

#: A training step costs two to four forward passes, so this many hours of those mean days.
_TOO_MANY_HOURS = 12
#: No ViT needs that long for fewer passes, so their rate is not worth measuring.
_FEW_PASSES = 10_000
#: An estimate: with fewer images, a GPU ends its step sooner than the host can issue the next.
_FEW_IMAGES = 32
#: CUDA's major version → the oldest driver that runs it, from NVIDIA's compatibility guide.
_DRIVERS = {"12": 525, "13": 580}


def describe_hardware(trainer: Trainer, tf32: bool, frozen: LowPrecision | None = None) -> str:
    """Name the device, the ranks and the precision."""
    device = trainer.strategy.root_device
    name = device_name(device) + f", {torch.get_num_threads()} thread(s)" * (device.type == "cpu")
    return (
        f"Device: {device.type} ({name}); {trainer.world_size} rank(s) on {trainer.num_nodes} "
        f"node(s); precision {trainer.precision}{' with TF32' * (tf32 and has_tf32(device))}"
        + (f", frozen layers in {frozen}." if frozen else ".")
    )


def warn_of_waste(trainer: Trainer, data: ImagePipeline) -> None:
    """Name the devices that will sit idle, wait, or emulate the precision."""
    device, ranks = trainer.strategy.root_device, trainer.world_size
    wanted, gpus = trainer.num_devices * trainer.num_nodes, torch.cuda.device_count()
    if ranks < wanted:
        logger.warning(
            f"{wanted - ranks} of {wanted} devices will sit idle: the job has only {ranks} "
            f"process(es). Under SLURM, ask for --ntasks-per-node={trainer.num_devices}."
        )
    if ranks > data.batch_size:
        logger.warning(
            f"{ranks - data.batch_size} of {ranks} devices will sit idle: they share a batch of "
            f"only {data.batch_size} image(s)."
        )
    if device.type == "cuda":
        if 1 < ranks <= data.batch_size < ranks * _FEW_IMAGES:
            logger.warning(
                f"The batch of {data.batch_size} images is too small to share among {ranks} GPUs, "
                "which will mostly wait for their processes. Give each seed one GPU, with "
                "--trainer.devices 1 or in a study."
            )
        if gpus > trainer.num_devices:
            logger.warning(
                f"{gpus - trainer.num_devices} of the {gpus} visible GPUs will sit idle, as "
                f"trainer.devices is {trainer.num_devices}."
            )
        if not data.num_workers:
            logger.warning("The GPU may wait for its images, as data.num_workers is 0.")
        elif (workers := usable_workers(data.num_workers)) < data.num_workers:
            logger.warning(
                f"The GPU may wait for its images, as this process has {workers} core(s) for its "
                f"{data.num_workers} workers. Under SLURM, ask for more with --cpus-per-task."
            )
    elif torch.cuda.is_available():
        logger.warning(f"{gpus} GPU(s) will sit idle, as trainer.accelerator is {device.type}.")
    elif gpus:
        driver = _DRIVERS.get((torch.version.cuda or "").partition(".")[0], "a newer one")
        logger.warning(
            f"{gpus} GPU(s) will sit idle, as PyTorch cannot use them. Its CUDA "
            f"{torch.version.cuda} needs at least NVIDIA's driver {driver}."
        )
    if trainer.precision == BFLOAT16 and not has_native_bfloat16(device):
        logger.warning(
            f"This device may have to emulate bfloat16, which is slow. A new run, an extension or "
            f"a test can take --trainer.precision 32-true in place of {BFLOAT16}."
        )


def warn_of_days(backbone: Backbone, passes: int) -> None:
    """Say so at once if this rank's CPU would need days for its `passes` of one image."""
    if hours := hours_beyond_reason(backbone, passes):
        logger.warning(
            f"This run may take days on a CPU: its {passes:,} forward passes alone need about "
            f"{hours:,.0f} hours here, and training takes two to four times that. Use a GPU, or "
            "fewer images and epochs, as in overlays/laptop."
        )


def hours_beyond_reason(backbone: Backbone, passes: int) -> float | None:
    """Return the hours that a CPU needs for so many passes of one image, if they are too many."""
    if passes < _FEW_PASSES or not backbone.mean.is_cpu:
        return None
    hours = passes * _seconds_per_image(backbone) / 3600
    return hours if hours > _TOO_MANY_HOURS else None


def report_store(cache: FeatureCache) -> None:
    """Say how much the feature store has spared this rank."""
    if cache.store and cache.computed + cache.found:
        logger.info(
            f"Frozen features: {cache.computed:,} computed, {cache.found:,} from the store."
        )


@torch.no_grad()
def _seconds_per_image(backbone: Backbone) -> float:
    images = torch.zeros(2, 3, backbone.image_size, backbone.image_size)
    backbone(images)  # The first call sets the kernels up.
    start = time.perf_counter()
    backbone(images)
    return (time.perf_counter() - start) / len(images)
