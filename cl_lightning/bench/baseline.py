"""DualPrompt as other frameworks run it. Nothing here uses the rest of the package's machinery.

Two timm ViTs, explicit attention, eager float32, PIL transforms, and every seen task evaluated
afresh. Do not tune it either way: its step must stay within 10% of LAMDA-PILOT's.
"""

from pathlib import Path
from typing import Any

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import DataLoader, Subset
from torchvision import transforms
from torchvision.datasets import ImageFolder

from cl_lightning.bench.workload import CLASSES_PER_TASK, LR, MIN_CROP_AREA, TASKS, Workload
from cl_lightning.core import internals

_GENERAL, _EXPERT, _LENGTH = 2, 3, 5


def encode(vit: Any, images: Tensor, prefixes: Tensor | None = None) -> Tensor:
    """Return the class token, with prefixes [N, blocks, 2, L, D] in the first blocks."""
    x = internals.with_positions(vit, vit.patch_embed(images))
    for index, block in enumerate(vit.blocks):
        heads = block.attn.num_heads
        qkv = block.attn.qkv(block.norm1(x)).unflatten(2, (3, heads, -1))
        queries, keys, values = qkv.permute(2, 0, 3, 1, 4)
        if prefixes is not None and index < prefixes.shape[1]:
            own = prefixes[:, index].unflatten(3, (heads, -1)).permute(1, 0, 3, 2, 4)
            keys, values = torch.cat([own[0], keys], dim=2), torch.cat([own[1], values], dim=2)
        weights = (queries @ keys.mT * block.attn.scale).softmax(-1)
        x = x + block.attn.proj((weights @ values).transpose(1, 2).flatten(2))
        x = x + block.mlp(block.norm2(x))
    return vit.norm(x)[:, 0]


class PlainDualPrompt(nn.Module):
    """One ViT for the query, and one that takes the prompts."""

    def __init__(self, workload: Workload) -> None:
        super().__init__()
        self.query_vit, self.vit = (
            timm.create_model(workload.architecture, img_size=workload.image_size, num_classes=0)
            for _ in range(2)
        )
        self.requires_grad_(False)
        width: Any = self.vit.embed_dim
        self.general = nn.Parameter(torch.empty(_GENERAL, 2, _LENGTH, width).uniform_(-1, 1))
        self.experts = nn.Parameter(torch.empty(TASKS, _EXPERT, 2, _LENGTH, width).uniform_(-1, 1))
        self.keys = nn.Parameter(torch.empty(TASKS, width).uniform_(-1, 1))
        self.head = nn.Linear(width, TASKS * CLASSES_PER_TASK)

    def forward(self, images: Tensor, task: int | None = None) -> tuple[Tensor, Tensor]:
        """Return the logits, and each query's cosine with each key."""
        with torch.no_grad():
            queries = encode(self.query_vit, images)
        cosines = F.normalize(queries, dim=1) @ F.normalize(self.keys, dim=1).T
        routes = cosines.argmax(1)
        experts = self.experts[routes if task is None else torch.full_like(routes, task)]
        prefixes = torch.cat([self.general.expand(len(images), -1, -1, -1, -1), experts], dim=1)
        return self.head(encode(self.vit, images, prefixes)), cosines

    def new_optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.Adam([x for x in self.parameters() if x.requires_grad], lr=LR)

    def step(
        self, optimizer: torch.optim.Optimizer, images: Tensor, labels: Tensor, task: int
    ) -> float:
        """Train on one batch, and return its loss."""
        logits, cosines = self(images, task)
        first = task * CLASSES_PER_TASK
        loss = F.cross_entropy(logits[:, first : first + CLASSES_PER_TASK], labels - first)
        loss = loss - cosines[:, task].mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()


def run_stream(
    model: PlainDualPrompt, workload: Workload, root: Path, device: torch.device, workers: int
) -> float:
    """Learn all tasks, and return the final accuracy."""
    size = workload.image_size
    crop = transforms.RandomResizedCrop(size, (MIN_CROP_AREA, 1))
    resize = transforms.Resize(size, transforms.InterpolationMode.BICUBIC)
    train, test = (
        ImageFolder(root / split, transforms.Compose([*steps, transforms.ToTensor()]))
        for split, steps in (
            ("train", [crop, transforms.RandomHorizontalFlip()]),
            ("test", [resize]),
        )
    )

    def loader(images: ImageFolder, tasks: range) -> DataLoader[Any]:
        rows = [i for i, label in enumerate(images.targets) if label // CLASSES_PER_TASK in tasks]
        part = Subset(images, rows)
        return DataLoader(part, workload.batch_size, images is train, num_workers=workers)

    for task in range(TASKS):
        optimizer = model.new_optimizer()
        for _ in range(workload.epochs):
            for images, labels in loader(train, range(task, task + 1)):
                model.step(optimizer, images.to(device), labels.to(device), task)
        right = 0
        with torch.no_grad():
            for images, labels in loader(test, range(task + 1)):
                logits = model(images.to(device))[0][:, : (task + 1) * CLASSES_PER_TASK]
                right += int((logits.argmax(1).cpu() == labels).sum())
    return 100 * right / len(test)
