"""Methods and callbacks as a user would write them, and some with planted faults."""

import functools
import multiprocessing
import os
import resource
import signal
import subprocess
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from lightning.pytorch import Callback
from PIL import Image

import cl_lightning as cl
from cl_lightning.methods.l2p import batch_vote


class TwoStage(cl.Method):
    """Trains on images, and then on sampled features for a time that it decides on the way."""

    scenarios = ("class",)

    def __init__(self, backbone: str, epochs: int = 2):
        super().__init__(backbone)
        self.epochs = epochs
        self.head = cl.GrowingHead(self.backbone.width)
        self.register_buffer("means", torch.zeros(0, self.backbone.width))
        self.register_buffer("replay_epochs", torch.tensor(0))

    def add_task(self, task):
        self.head.add_rows(task.classes)
        self.means = F.pad(self.means, (0, 0, 0, len(task.classes)))

    def stages(self, task):
        sgd = cl.Recipe(partial(torch.optim.SGD, momentum=0.9), lr=0.02)
        images = cl.Stage(
            "images",
            self.epochs,
            {"all": self.head.parameters_of(task.classes)},
            sgd,
            lambda batch: self.head.loss(self(batch.inputs), batch.labels, task.classes),
        )
        replay = cl.Stage(
            "replay",
            int(self.replay_epochs),
            {"all": self.head.parameters()},
            replace(sgd, schedule=lambda epoch, rate: rate / (1 + epoch)),
            self.replay_loss,
            data=cl.SampledData(3, self.draw),
        )
        return [images, replay]

    def replay_loss(self, batch):
        self.log("replay/spread", batch.inputs.std())
        return self.head.loss(self.head(batch.inputs), batch.labels, None)

    def draw(self, generator):
        for _ in range(3):
            labels = torch.randint(len(self.means), (7,), generator=generator)
            yield self.means[labels].cpu() + 0.1 * torch.randn(7, 32, generator=generator), labels

    def on_stage_end(self, boundary, stage):
        if stage == "images":
            sums, counts = torch.zeros_like(self.means), self.means.new_zeros(len(self.means))
            for batch in boundary.batches("means"):
                sums.index_add_(0, batch.labels, self.features(batch.inputs))
                counts += batch.labels.bincount(minlength=len(counts))
            new = list(boundary.task.classes)
            means = boundary.sum(sums) / boundary.sum(counts)[:, None]
            self.means[new] = means[new].to(self.means)
            self.replay_epochs.fill_(2 * boundary.task.index)

    def forward(self, images):
        return self.head(self.features(images))


class Noisy(cl.LinearProbe):
    """Draws from the global generator at every step."""

    def features(self, images):
        return F.dropout(self.backbone(images), 0.3, self.training)


class BatchVote(cl.LinearProbe):
    def forward(self, images):
        logits = super().forward(images)
        return logits if self.training else logits + logits.mean(0)


class ZerosOnTheCPU(cl.LinearProbe):
    def forward(self, images):
        logits = super().forward(images)
        return logits + torch.zeros(logits.shape[1])


class SendsDeviceTensors(cl.LinearProbe):
    def on_task_end(self, boundary):
        boundary.map(torch.clone, list(self.head.weights), "copies")


class VotedRoutes(cl.DualPrompt):
    """Gives every test image the route that is most frequent in its batch."""

    def route(self, queries):
        routes = super().route(queries)
        return routes.mode().values.expand_as(routes)


class VotedPicks(cl.L2P):
    def select(self, images):
        similarity, chosen = super().select(images)
        return similarity, batch_vote(chosen, self.pool_size)


class ReshapedPrefixes(cl.HiDePrompt):
    """Reshapes [2, N, ...] to [N, 2, ...], where it should move the axis."""

    def routed_features(self, images, routes):
        modules = self.task_modules.gather(routes)
        both = torch.stack([modules["k"], modules["v"]])
        keys, values = both.reshape(len(images), 2, *both.shape[2:]).unbind(1)
        return self.backbone(images, self.attachment({"k": keys, "v": values}))


class Hoarder(cl.NME):
    def add_task(self, task):
        super().add_task(task)
        self.register_buffer(f"kept{task.index}", torch.zeros(0))

    def on_task_end(self, boundary):
        super().on_task_end(boundary)
        kept = torch.cat([self.features(batch.inputs) for batch in boundary.batches("hoard")])
        self.register_buffer(f"kept{boundary.task.index}", kept)


class HiddenState(cl.NME):
    offset = 0.0

    def on_task_end(self, boundary):
        self.offset += 1
        super().on_task_end(boundary)
        self.classifier.means.add_(self.offset)


class Thawed(cl.NME):
    def on_task_end(self, boundary):
        self.backbone.vit.norm.bias += 0.01


class ForgetsToSum(cl.BoundaryCallback):
    def on_task_end(self, method, boundary):
        for batch in boundary.batches("count"):
            method.head.biases[-1] += batch.inputs.mean()


class Fault(Callback):
    """At a global step, does once what `action` says. The file `fault` remembers that it has."""

    def __init__(self, step: int, action: str, rank: int = 0):
        self.step, self.action, self.rank = step, action, rank

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        due = (trainer.global_step, trainer.global_rank) == (self.step, self.rank)
        if not due or Path("fault").exists():
            return
        Path("fault").touch()
        if self.action == "nan":
            batch.inputs.fill_(torch.nan)
        elif self.action == "wait":
            while Path("fault").exists():
                time.sleep(0.05)
        elif self.action == "wait_for_signal":
            array = filter(None, (os.environ.get(f"SLURM_ARRAY_{x}_ID") for x in ("JOB", "TASK")))
            Path("fault").write_text("_".join(array) or os.environ["SLURM_JOB_ID"])
            while not signal.getsignal(signal.SIGUSR1).__self__.signal_number:
                time.sleep(0.05)
        elif self.action == "kill_workers":
            for worker in multiprocessing.active_children():
                worker.kill()
        elif self.action == "kill_workers_unnoticed":
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for worker in multiprocessing.active_children():
                time.sleep(0.2)  # It sends its next batch meanwhile.
                worker.kill()
                worker.join()
                # As in the moment between the end of its sockets and that of the process.
                worker.is_alive = functools.partial(next, iter([True]), False)
        elif self.action == "kill_children":
            listed = subprocess.check_output(["pgrep", "-P", str(os.getpid())])
            for child in listed.split():
                os.kill(int(child), signal.SIGKILL)
        elif self.action == "fill_disk":
            resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, resource.RLIM_INFINITY))
        elif self.action == "delete_images":
            for image in Path("images").rglob("*.png"):
                image.unlink()
        else:
            os.kill(os.getpid(), getattr(signal, self.action))


class CountsBatches(Callback):
    count = 0

    def on_train_batch_end(self, *arguments):
        self.count += 1

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state_dict):
        self.count = state_dict["count"]


def fault(step, action, rank=0):
    """Return the flag that adds a `Fault`."""
    arguments = f"{{step: {step}, action: '{action}', rank: {rank}}}"
    return f"--trainer.callbacks=[{{class_path: tests.custom.Fault, init_args: {arguments}}}]"


class Branching(cl.NME):
    def features(self, images):
        return self.backbone(images if images.mean() > 0 else -images)


class Literate(cl.NME):
    def forward(self, images):
        return super().forward(images) + torch.tensor([len(x) for x in self.class_names])


class Moody(cl.NME):
    def forward(self, images):
        scores = super().forward(images)
        return scores.flip(1) if torch.compiler.is_exporting() else scores


class Shades(cl.ImageSource):
    """Flat pictures, held in memory."""

    def __init__(self, colours: list[str], count: int = 4):
        self.colours, self.count = colours, count

    def images(self, root):
        for colour in self.colours:
            for index in range(self.count):
                picture = Image.new("RGB", (20, 20), colour)
                picture.putpixel((index, 0), (128, 128, 128))  # Else they would be copies.
                yield cl.LabelledImage(picture, colour, "train" if index else "test")


class EditsBackbone(cl.BoundaryCallback):
    """Changes weights in a way that leaves their version counters alone."""

    def on_task_start(self, method, boundary):
        weight = method.backbone.vit.blocks[0].mlp.fc2.weight
        weight.data.copy_(weight.roll(1, 0))


class EditsPrompts(cl.BoundaryCallback):
    def on_task_end(self, method, boundary):
        method.task_modules[0]["v"].data.mul_(-3)


class SlowOnOneRank(cl.BoundaryCallback):
    def on_task_end(self, method, boundary):
        boundary.map(time.sleep, [] if boundary.task.index else [7], "sleep")


class AddsPromptsWhenNew(cl.HeadMethod):
    """Adds a prompt and its key only for a task whose mean feature is far from all keys."""

    def __init__(self, backbone: str, epochs: int = 3, lr: float = 0.02, threshold: float = 0.8):
        super().__init__(backbone, epochs, lr)
        self.threshold, self.prefix = threshold, cl.Prefix(1, blocks=[0])
        self.bank, self.shifts = cl.ModuleBank(), torch.nn.ParameterList()
        self.register_buffer("keys", torch.zeros(0, self.backbone.width))

    def on_task_start(self, boundary):
        key = boundary.collect(self.query, "key")[0].mean(0, keepdim=True).to(self.keys)
        if not len(self.keys) or cl.cosines(key, self.keys).max() < self.threshold:
            self.keys = torch.cat([self.keys, key])
            self.bank.append(self.prefix.fresh(self.backbone))
            self.shifts.append(torch.zeros(self.backbone.width))

    def tuned(self, task):
        return [*self.bank[-1].values(), self.shifts[-1]]

    def features(self, images):
        routes = cl.cosines(self.query(images), self.keys).argmax(1)
        attachment = self.prefix.per_image(self.bank.gather(routes))
        return self.backbone(images, attachment) + sum(self.shifts)


class LeaksInTraining(cl.LinearProbe):
    """Reshapes [N, D] to [D, N] and transposes, where it should do neither."""

    def features(self, images):
        features = self.backbone(images)
        return features + self.training * features.reshape(features.shape[::-1]).T


class RemembersTheTask(cl.LinearProbe):
    """Takes the true task of one batch for that of the next."""

    last = None

    def diagnose(self, trace, batch, task):
        self.last = task
        return {}

    def predict(self, images, task=None):
        return super().predict(images, task or self.last)


class IgnoresTheTask(cl.LinearProbe):
    def predict(self, images, task=None):
        return self(images).roll(2, 1)
