"""A Lightning callback sees validation, evaluation and checkpoints."""

from itertools import groupby

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback, seed_everything

import cl_lightning as cl
from cl_lightning.contract.probes import copied_checkpoints
from tests.forking import on_two_ranks
from tests.helpers import assert_same_run, checkpoint, logged, results

PROBE = ["--model=LinearProbe", "--data.monitor_fraction=0.25"]


def with_callback(name):
    return f"--trainer.callbacks=[tests.trainer.callbacks.{name}]"


@pytest.fixture
def train(vit, colours):
    def fit(method, *callbacks, **settings):
        seed_everything(1, verbose=False)
        data = cl.TaskStreamDataModule(
            root=colours, num_tasks=2, image_size=16, batch_size=8, **settings
        )
        trainer = cl.StreamTrainer(default_root_dir="run", logger=False, callbacks=[*callbacks])
        trainer.fit(method, data)
        return trainer, data

    return fit


class Hooks(Callback):
    """Notes each hook's name, and what the trainer shows then."""

    def __init__(self):
        self.called, self.metrics = [], {}
        for name in dir(Callback):
            if name.startswith(("on_validation", "on_test", "on_train_epoch_end", "on_save")):
                setattr(self, name, self.noting(name))

    def noting(self, name):
        def hook(trainer, method, *arguments):
            self.called.append(name)
            self.metrics[name] = {key: float(x) for key, x in trainer.callback_metrics.items()}
            assert trainer.validating == name.startswith("on_validation")
            assert trainer.testing == name.startswith("on_test")
            assert not (method.training and (trainer.validating or trainer.testing))

        return hook


def loop(name):
    parts = ["start", "epoch_start", "batch_start", "batch_end", "epoch_end", "end"]
    return [f"on_{name}_{part}" for part in parts]


def test_hooks_come_in_lightnings_order_and_see_the_metrics(train, vit):
    hooks = Hooks()
    settings = {"monitor_fraction": 0.25, "max_test_images_per_class": 2}
    trainer, _ = train(cl.LinearProbe(str(vit), epochs=1), hooks, **settings)
    first_task = [name for name, _ in groupby(hooks.called)][:15]
    saved = "on_save_checkpoint"
    assert first_task == [*loop("validation"), "on_train_epoch_end", saved, *loop("test"), saved]

    val_loss = logged("train/val_loss")[-1][2]
    assert hooks.metrics["on_validation_epoch_end"]["val_loss"] == pytest.approx(val_loss)
    epoch_loss = logged("train/epoch_loss")[-1][2]
    assert hooks.metrics["on_train_epoch_end"]["train/epoch_loss"] == pytest.approx(epoch_loss)
    final = pytest.approx(results()["final_average_accuracy"])
    assert hooks.metrics["on_test_epoch_end"]["stream/final_average_accuracy"] == final
    assert float(trainer.callback_metrics["stream/final_average_accuracy"]) == final


class Keeps(Callback):
    def setup(self, trainer, pl_module, stage):
        self.batches = []

    def on_test_batch_end(self, trainer, pl_module, outputs, batch, batch_idx, dataloader_idx=0):
        self.batches.append((dataloader_idx, batch_idx, batch.inputs.clone(), outputs))


def test_batch_hooks_get_real_pixels_although_the_features_are_cached(train, vit):
    method, keeps = cl.NME(str(vit)), Keeps()
    trainer, data = train(method, keeps)
    for _ in ("after fit", "after test"):
        assert [batch[:2] for batch in keeps.batches] == [(0, 0), (0, 1), (1, 0), (1, 1)]
        for _, _, images, logits in keeps.batches:
            torch.testing.assert_close(method(images), logits)
        keeps.batches = None
        trainer.test(method, data)


def test_what_a_callback_logs_is_averaged_over_the_images(cli, config):
    cli("fit", "--config", config, *PROBE, with_callback("Logs")).ok()
    assert [value for *_, value in logged("hits")] == pytest.approx(results()["pooled_curve"])
    assert [value for *_, value in logged("images")] == [10, 20, 30]
    assert [value for *_, value in logged("twice")] == pytest.approx(
        [2 * value for *_, value in logged("train/val_loss")]
    )
    assert not logged("quiet")

    cli("fit", "--config", config, *PROBE, "--trainer.default_root_dir=plain").ok()
    states = [checkpoint(run)["state_dict"] for run in ("run", "plain")]
    torch.testing.assert_close(*states, atol=0, rtol=0)


@pytest.mark.slow
def test_a_rank_without_an_image_changes_no_logged_value(config):
    # Each set has ten images, so its last batch has one.
    flags = [*PROBE, with_callback("Logs"), with_callback("Remembers").replace("=", "+=")]
    on_two_ranks("fit", "--config", config, *flags, "--data.batch_size=9").ok()
    assert [value for *_, value in logged("hits")] == pytest.approx(results()["pooled_curve"])
    assert [value for *_, value in logged("images")] == [10, 20, 30]
    assert checkpoint()["evaluations"] == 3


def test_a_run_with_such_callbacks_resumes_exactly(cli, config, tmp_path):
    flags = [*PROBE, with_callback("Logs"), with_callback("Remembers").replace("=", "+=")]
    with copied_checkpoints(tmp_path) as copies:
        cli("fit", "--config", config, *flags).ok()
    assert checkpoint()["evaluations"] == 3
    for copy in copies[::5]:
        cli("fit", "--config", config, *flags, f"--trainer.default_root_dir={copy}").ok()
        assert_same_run(copy, "run")
        assert checkpoint(copy)["evaluations"] == 3
    assert cl.load_method("run").class_names


class StoresAnArray(Callback):
    def on_save_checkpoint(self, trainer, pl_module, checkpoint):
        checkpoint["mine"] = np.zeros(3)


class DropsATensor(Callback):
    def on_save_checkpoint(self, trainer, pl_module, checkpoint):
        checkpoint["state_dict"].popitem()


class KeepsAFunction(Callback):
    def state_dict(self):
        return {"mine": lambda: None}


@pytest.mark.parametrize(
    ("callback", "words"),
    [
        (StoresAnArray, "StoresAnArray.on_save_checkpoint gives an object"),
        (DropsATensor, "DropsATensor.on_save_checkpoint changes state_dict"),
        (KeepsAFunction, "KeepsAFunction.state_dict gives an object"),
    ],
)
def test_a_callback_cannot_make_a_checkpoint_unloadable(train, vit, callback, words):
    with pytest.raises(cl.UserError, match=words):
        train(cl.NME(str(vit)), callback())
    train(cl.NME(str(vit)))
    assert len(cl.load_method("run").tasks) == 2


class StopsAtOnce(Callback):
    def on_validation_end(self, trainer, pl_module):
        trainer.should_stop = True


def test_a_callback_can_end_a_stage(train, vit):
    train(cl.LinearProbe(str(vit), epochs=3), StopsAtOnce(), monitor_fraction=0.25)
    assert [(task, epoch) for _, task, epoch in logged("train/epoch")] == [(1, 1), (2, 1)]
