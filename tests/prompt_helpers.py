"""The golden cases of the prompt methods, and settings that suit the tiny ViT."""

import json
from types import SimpleNamespace

import torch
from lightning.pytorch import Callback
from timm.models.vision_transformer import VisionTransformer

import cl_lightning as cl
from cl_lightning.backbone.vit import Backbone
from cl_lightning.contract.job import Job
from cl_lightning.core.configured import describe
from tests.helpers import ROOT
from tests.method_helpers import task

CASES = json.loads((ROOT / "tests/golden/prompts.json").read_text())["cases"]

ROUTED = {"epochs": 3, "lr": 0.2, "head_lr": 0.02}
HIDE = {
    "epochs": 2,
    "lr": 0.02,
    "head_lr": 0.02,
    "alpha": 0.1,
    "module_size": 2,
    "contrastive_group_size": 4,
    "callbacks": {
        "tii": cl.TaskInference(image_epochs=1, image_lr=0.01, centroids=2, epochs=3, lr=0.05),
        "tap": cl.ClassifierAlignment(centroids=2, epochs=3, lr=0.05, batch_size=16),
    },
}


def case(name):
    """Return a case's inputs, with lists as tensors, and its outputs."""
    inputs = {
        k: torch.tensor(x) if isinstance(x, list) else x for k, x in CASES[name]["inputs"].items()
    }
    return SimpleNamespace(**inputs), CASES[name]["outputs"]


def on_golden_vit(monkeypatch, method, tasks=1, **arguments):
    """Return a method on the golden ViT with `tasks` begun, and the golden images."""
    given, _ = case("tiny_vit")
    vit = VisionTransformer(**given.config | {"in_chans": 3})
    state = {key: torch.tensor(x) for key, x in given.state_dict.items()}
    # The golden ViT reads one channel. This one reads the first of three.
    stem = "patch_embed.proj.weight"
    state[stem] = torch.nn.functional.pad(state[stem], (0, 0, 0, 0, 0, 2))
    vit.load_state_dict(state)
    backbone = Backbone(vit, "golden", (0, 0, 0), (1, 1, 1))
    monkeypatch.setattr("cl_lightning.methods.bases.method.load_backbone", lambda _: backbone)
    return begun(method("golden", **arguments), tasks), given.images.expand(-1, 3, -1, -1)


def begun(method, tasks):
    """Begin `tasks` more tasks of two classes."""
    for index in range(len(method.tasks), len(method.tasks) + tasks):
        method.begin_task(task(index, [2 * index, 2 * index + 1]))
    return method


def batch_of(images, labels):
    return cl.Batch(images, torch.tensor(labels), torch.ones(len(images)), len(images))


def gradients(method, batch):
    """Return the gradient of the newest task's loss for each parameter that gets one, by name."""
    [stage] = method.stages(method.tasks[-1])
    method.set_stage(stage)
    stage.loss(batch).mean().backward()
    return {name: x.grad for name, x in method.named_parameters() if x.grad is not None}


class Snapshots(Callback):
    """Keeps, by (task, stage), the learned state before and after, and each step's size."""

    def __init__(self):
        self.before, self.after, self.steps = {}, {}, {}

    def on_train_start(self, trainer, method):
        self.key = (len(method.tasks) - 1, method.stage.name)
        self.before[self.key] = {k: x.clone() for k, x in method.learned_state().items()}

    def on_train_batch_start(self, trainer, method, batch, batch_idx):
        self.size = batch.global_size

    def on_before_optimizer_step(self, trainer, method, optimizer):
        self.steps.setdefault(self.key, []).append(self.size)

    def on_train_end(self, trainer, method):
        self.after[self.key] = {k: x.clone() for k, x in method.learned_state().items()}

    def changed(self, *key):
        before, after = self.before[key], self.after[key]
        return {name for name in before if not torch.equal(before[name], after[name])}


def train(method, arguments, vit, colours, folder):
    """Learn three tiny tasks. Return the method, its snapshots and its results."""
    description = {"class_path": f"cl_lightning.{method.__name__}", "init_args": arguments}
    description = describe(description)
    description["init_args"]["backbone"] = str(vit)
    snapshots = Snapshots()
    job = Job(description, [], {"root": colours, "num_tasks": 3}, folder, [snapshots])
    model = job.build()
    return model, snapshots, job.run(model).results
