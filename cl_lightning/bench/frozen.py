"""The timed work that trains no backbone: a forward pass, and a study of frozen features."""

import gc
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

import timm
import torch
from lightning.pytorch import seed_everything
from torch import Tensor
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

from cl_lightning.backbone.execution import Execution
from cl_lightning.backbone.loading.names import load_backbone
from cl_lightning.bench.cases import BenchmarkCase, time_fit, timed
from cl_lightning.bench.workload import Workload
from cl_lightning.core.keyed_images import KeyedImages
from cl_lightning.data.datamodule import TaskStreamDataModule
from cl_lightning.methods.bases.method import Method
from cl_lightning.methods.linear import LinearProbe
from cl_lightning.methods.nme import NME
from cl_lightning.methods.ranpac import RanPAC
from cl_lightning.trainer.precision import resolve_frozen_precision

_METHODS: list[Callable[[str], Method]] = [
    NME,
    partial(RanPAC, adapt=False, projection_size=1000),
    partial(LinearProbe, epochs=5),
]
#: The study's runs: each method with each seed.
STUDY = list(product(_METHODS, (1, 2, 3)))
_STUDY_TASKS = 2

_passes: dict[Workload, Callable[[Tensor], object]] = {}


@torch.no_grad()
def time_forward(case: BenchmarkCase, turn: int, workload: Workload) -> float:
    """Return the seconds that one batch's features take. Nothing is kept between batches."""
    torch.backends.mkldnn.enabled = case.onednn  # type: ignore[assignment]
    if workload not in _passes:
        build = _timm_model if case.trainer is None else _our_pass
        _passes[workload] = build(case, workload)
    size, count = workload.image_size, 10 if case.gpu else 1
    images = torch.rand(workload.batch_size, 3, size, size, device=case.device)
    return timed(images.device, lambda: [_passes[workload](images) for _ in range(count)]) / count


def time_study(case: BenchmarkCase, turn: int, workload: Workload, root: Path) -> float:
    """Return the seconds of one run of the study. A case's runs share a store."""
    torch.backends.mkldnn.enabled = case.onednn  # type: ignore[assignment]
    gc.collect()
    make, seed = STUDY[turn]
    seed_everything(seed, verbose=False)
    if case.trainer is None:
        model = _timm_model(case, workload)
        return timed(case.device, lambda: _one_pass(model, case, workload, root))
    data = TaskStreamDataModule(
        root=root,
        num_tasks=_STUDY_TASKS,
        image_size=workload.image_size,
        batch_size=workload.batch_size,
        num_workers=4 if case.gpu else 0,
    )
    method = make(f"{workload.architecture}:random")
    seconds, _ = time_fit(case, method, data, root.with_name(f"store-{case.name}"))
    return seconds


def _timm_model(case: BenchmarkCase, workload: Workload) -> Callable[[Tensor], Tensor]:
    model = timm.create_model(workload.architecture, img_size=workload.image_size, num_classes=0)
    return model.to(case.device).eval()


@torch.no_grad()
def _one_pass(
    model: Callable[[Tensor], Tensor], case: BenchmarkCase, workload: Workload, root: Path
) -> list[Tensor]:
    """Compute each image's feature once. The baseline is not charged for fitting a head."""
    resize = transforms.Resize(workload.image_size, transforms.InterpolationMode.BICUBIC)
    prepare, workers = transforms.Compose([resize, transforms.ToTensor()]), 4 * case.gpu
    sets = (ImageFolder(root / split, prepare) for split in ("train", "test"))
    loaders = (DataLoader(x, workload.batch_size, num_workers=workers) for x in sets)
    return [model(x.to(case.device)).cpu() for loader in loaders for x, _ in loader]


def _our_pass(case: BenchmarkCase, workload: Workload) -> Callable[[Tensor], object]:
    backbone = load_backbone(f"{workload.architecture}:random").to(case.device)
    backbone.set_image_size(workload.image_size)
    execution, requested = Execution(), case.settings.get("frozen_precision")
    execution.frozen_precision = resolve_frozen_precision(requested, case.device, {})
    backbone.execution = execution
    execution.begin_pass(backbone)

    def forward(images: Tensor) -> Tensor:
        # As a boundary pass gives them. This execution has no room to cache their features.
        return backbone(KeyedImages.wrap(images, [str(row) for row in range(len(images))]))

    return forward
