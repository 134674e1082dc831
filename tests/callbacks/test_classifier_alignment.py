from typing import get_args

import pytest
import torch

import cl_lightning as cl
from cl_lightning.nn.statistics import StatisticsKind
from tests.helpers import checkpoint, logged, results
from tests.method_helpers import GivenBoundary
from tests.prompt_helpers import begun

ALIGN = ["--model.callbacks.align=ClassifierAlignment", "--model.callbacks.align.epochs=2"]


class OnFeatures(cl.LinearProbe):
    def features(self, images):
        return images


@pytest.mark.parametrize("kind", get_args(StatisticsKind))
def test_replay_mends_a_head_that_favours_the_last_task(vit, kind):
    torch.manual_seed(0)
    alignment = cl.ClassifierAlignment(kind, centroids=3)
    method = OnFeatures(str(vit), callbacks={"align": alignment})
    labels = torch.arange(6).repeat_interleave(40)
    features = 2 * torch.randn(6, 32)[labels] + 0.5 * torch.randn(240, 32)
    for rows in torch.arange(240).split(80):
        task = begun(method, 1).tasks[-1]
        alignment.on_task_end(method, GivenBoundary(task, features[rows], labels[rows]))
    method.head.biases[-1] += 5
    assert (method(features).argmax(1) == labels).float().mean() < 0.4

    [stage] = alignment.stages(method, task)
    method.set_stage(stage)
    optimizer = stage.build_optimizer()
    assert (optimizer.defaults["momentum"], optimizer.defaults["weight_decay"]) == (0.9, 0)
    for epoch in range(stage.epochs):
        for inputs, targets in stage.data.draw(torch.Generator().manual_seed(epoch)):
            optimizer.zero_grad()
            stage.loss(cl.Batch(inputs, targets, None, len(targets))).mean().backward()
            optimizer.step()
    assert (method(features).argmax(1) == labels).float().mean() > 0.99


@pytest.mark.slow
@pytest.mark.parametrize("method", ["EvoPrompt", "LinearProbe", "L2P", "DualPrompt", "CODAPrompt"])
def test_it_joins_any_method_with_a_linear_head(cli, config, method):
    cli("fit", "-c", config, f"--model={method}", "--model.epochs=1", *ALIGN).ok()
    assert list(results()["seconds"][1])[-4:] == ["end", "fit:align", "after:align", "evaluate"]
    first, last = (checkpoint(name=x)["state_dict"] for x in ("task-001.ckpt", "last.ckpt"))
    assert not torch.equal(first["head.weights.0"], last["head.weights.0"])


def test_a_drawn_batch_is_a_whole_step_under_gradient_accumulation(cli, config):
    cli("fit", "-c", config, *ALIGN, "--trainer.accumulate_grad_batches=3").ok()
    # An epoch on images is one step here. An epoch of replay has a step for each old class.
    assert [step for step, _, _ in logged("align/epoch")] == [6, 8, 14, 18]


def test_it_survives_a_fast_dev_run_that_sees_one_class(cli, config):
    cli("fit", "-c", config, *ALIGN, "--trainer.fast_dev_run=1", "--data.batch_size=2").ok()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--model=NME", *ALIGN], ["ClassifierAlignment cannot work on NME", "head"]),
        (["--model=L2P", "--model.callbacks.r=TaskInference"], ["on L2P", "task_modules"]),
        (
            ["--model=DualPrompt", "--model.callbacks.r=TaskInference", "--data.scenario=domain"],
            ["TaskInference cannot learn a domain"],
        ),
    ],
)
def test_pairings_that_cannot_work_are_refused(cli, config, flags, words):
    cli("fit", "-c", config, *flags).refused(*words)
