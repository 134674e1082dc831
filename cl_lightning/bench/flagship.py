"""EvoPrompt's training step: in a real run with its loader, and in a bare PyTorch loop."""

import gc
import tempfile
import time
from pathlib import Path
from typing import Any

import timm
import torch
import torch.nn.functional as F
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor, nn

from cl_lightning.bench.cases import BenchmarkCase, empty_model, time_fit, timed
from cl_lightning.bench.workload import CLASSES_PER_TASK, TASKS, Workload
from cl_lightning.core import internals
from cl_lightning.data.datamodule import TaskStreamDataModule
from cl_lightning.data.images.transforms import Augmentation
from cl_lightning.methods.evoprompt.memory import PromptMemory
from cl_lightning.methods.evoprompt.method import EvoPrompt

#: As in experiments/evoprompt_cifar.yaml.
HIDDEN_NODES, PROMPT_LENGTH, LR = 16, 5, 0.005
AUGMENTATION = Augmentation(min_crop_area=0.08, flip=0.5, color_jitter=0.5, grayscale=0.2)
CLASSES = TASKS * CLASSES_PER_TASK
_STEP_NAMES = {
    "start": "initialising the head",
    "fit:train": "training",
    "end": "attribution and fusion",
    "evaluate": "evaluation",
}


class BareEvoPrompt(nn.Module):
    """The same model on timm's own blocks."""

    def __init__(self, workload: Workload) -> None:
        super().__init__()
        vit = _timm_vit(workload)
        self.vit, width = vit.requires_grad_(False), vit.embed_dim
        self.memory = PromptMemory(len(vit.blocks), width, HIDDEN_NODES, PROMPT_LENGTH)
        self.head = nn.Linear(width, CLASSES)

    def forward(self, images: Tensor) -> Tensor:
        with torch.no_grad():
            tokens = internals.with_positions(self.vit, self.vit.patch_embed(images))
            queries = self.vit.blocks(tokens)[:, 0]
        for block, prompts in zip(self.vit.blocks, self.memory(queries).unbind(1), strict=True):
            tokens = block(torch.cat([tokens, prompts.to(tokens.dtype)], dim=1))
        return self.head(self.vit.norm(tokens[:, 0]))


def time_step(case: BenchmarkCase, turn: int, workload: Workload, root: Path) -> float:
    """Return the seconds of a step, as the mean over a second epoch. The first warms up."""
    torch.backends.mkldnn.enabled = case.onednn  # type: ignore[assignment]
    gc.collect()
    steps = CLASSES * workload.train_images // workload.batch_size
    if case.name == "bare":
        return _time_bare_epoch(case, workload, steps) / steps
    return _time_our_epoch(case, workload, root) / steps


def time_run(case: BenchmarkCase, workload: Workload, root: Path) -> dict[str, float]:
    """Return the seconds that a whole stream spends in each kind of step, and in anything else."""
    method = EvoPrompt(_timm_vit(workload), epochs=workload.epochs)
    with tempfile.TemporaryDirectory() as empty_store:
        total, results = time_fit(
            case, method, _data(case, workload, root, TASKS), Path(empty_store)
        )
    seconds = {
        name: sum(task[step] for task in results["seconds"]) for step, name in _STEP_NAMES.items()
    }
    return seconds | {"other": total - sum(seconds.values())}


def step_flop(workload: Workload, whole_last_block: bool) -> float:
    """Count the matrix products of a step: the query, the prompted pass, and the way back."""
    vit = empty_model(workload.architecture)
    width, hidden, depth = vit.embed_dim, vit.blocks[0].mlp.fc1.out_features, len(vit.blocks)
    image_tokens = (workload.image_size // vit.patch_embed.patch_size[0]) ** 2 + 1

    def block_flop(block: int, tokens: int, backward: bool) -> int:
        rows = tokens if whole_last_block or block < depth - 1 else 1
        linear = 4 * width * width * tokens + 4 * width * (width + hidden) * rows
        attention = 4 * width * tokens * rows
        # Backward repeats a linear layer once, since its weights are frozen, and attention twice.
        return 2 * linear + 3 * attention if backward else linear + attention

    of_one_image = sum(
        block_flop(block, image_tokens, backward=False)
        + block_flop(block, image_tokens + PROMPT_LENGTH * (block + 1), backward=True)
        for block in range(depth)
    )
    return workload.batch_size * of_one_image


def _time_bare_epoch(case: BenchmarkCase, workload: Workload, steps: int) -> float:
    """The loop has one batch on the device already, so it pays for no loading or augmenting."""
    device, size = case.device, workload.image_size
    model = BareEvoPrompt(workload).to(device)
    parameters = [tensor for tensor in model.parameters() if tensor.requires_grad]
    optimizer = torch.optim.Adam(parameters, lr=LR)
    images = torch.rand(workload.batch_size, 3, size, size, device=device)
    labels = torch.randint(CLASSES, (workload.batch_size,), device=device)

    def epoch() -> None:
        for _ in range(steps):
            with torch.autocast(device.type, torch.bfloat16, enabled=case.gpu):
                loss = F.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(parameters, 1.0)
            optimizer.step()

    epoch()
    return timed(device, epoch)


class _EpochTimer(Callback):
    """Times each epoch. The trainer has read all losses at its start, and so the device is idle."""

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.start = time.perf_counter()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if pl_module.device.type == "cuda":
            torch.cuda.synchronize()
        self.seconds = time.perf_counter() - self.start


def _timm_vit(workload: Workload) -> Any:
    width: dict[str, Any] = {"embed_dim": workload.width} if workload.width else {}
    return timm.create_model(
        workload.architecture, img_size=workload.image_size, num_classes=0, **width
    )


def _data(case: BenchmarkCase, workload: Workload, root: Path, tasks: int) -> TaskStreamDataModule:
    return TaskStreamDataModule(
        root=root,
        num_tasks=tasks,
        image_size=workload.image_size,
        augmentation=AUGMENTATION,
        batch_size=workload.batch_size,
        # The path of a GPU on any device, so that a CPU shows what the host has to do for a step.
        num_workers=4 if case.gpu else 1,
        augment_on_device=True,
    )


def _time_our_epoch(case: BenchmarkCase, workload: Workload, root: Path) -> float:
    data = _data(case, workload, root, tasks=1)
    method = EvoPrompt(
        _timm_vit(workload),
        hidden_nodes=HIDDEN_NODES,
        prompt_length=PROMPT_LENGTH,
        epochs=2,
        lr=LR,
        callbacks={"cci": None, "fusion": None},
    )
    timer = _EpochTimer()
    with tempfile.TemporaryDirectory() as empty_store:
        time_fit(case, method, data, Path(empty_store), [timer])
    return timer.seconds
