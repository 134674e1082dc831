"""Lightning's own `Trainer` tests and predicts with a trained method."""

import pytest
import torch
from lightning.pytorch import Trainer
from torch.utils.data import DataLoader

import cl_lightning as cl
from tests.helpers import mostly_slow, results
from tests.speed_helpers import HEADLINE, flags_of


def stock():
    return Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)


def loaders(model, colours):
    """One loader for the test images of each task, in batches of uneven size."""
    prepare = cl.Predictor("run", "task-1" if model.tasks[0].scenario == "task" else None).prepare
    return [
        DataLoader(
            [
                (prepare(file), label)
                for label, name in zip(task.classes, task.class_names, strict=True)
                for file in sorted((colours / "test" / name.rpartition("/")[2]).iterdir())
            ],
            batch_size=4,
        )
        for task in model.tasks
    ]


@pytest.mark.parametrize("method", mostly_slow([*HEADLINE, cl.NME], cl.EvoPrompt, cl.MEAT))
def test_it_gives_the_runs_own_accuracies(cli, config, colours, method):
    cli("fit", "--config", config, *flags_of(method)).ok()
    model, expected = method.load_from_checkpoint("run/last.ckpt"), results()["accuracy_matrix"][-1]
    data = loaders(model, colours)
    for run, name in ((stock().test, "test_accuracy"), (stock().validate, "val_accuracy")):
        found = run(model, data, verbose=False)
        accuracies = [x[f"{name}/dataloader_idx_{index}"] for index, x in enumerate(found)]
        assert accuracies == pytest.approx(expected, abs=1e-3)
    scores = torch.cat(stock().predict(model, data)[-1])
    labels = torch.cat([labels for _, labels in data[-1]])
    assert 100 * (scores.argmax(1) == labels).float().mean() == pytest.approx(expected[-1])


def test_what_would_give_a_wrong_figure_is_refused(cli, config, colours):
    cli("fit", "--config", config, "--model=NME", "--data.scenario=task").ok()
    with pytest.raises(cl.UserError, match="holds NME, not EvoPrompt"):
        cl.EvoPrompt.load_from_checkpoint("run")
    model, image = cl.Method.load_from_checkpoint("run"), torch.rand(3, 16, 16)
    for sample, count, words in [
        ((image, 0), 1, "one loader for each of its tasks"),
        (((image - 0.5) / 0.5, 0), 3, r"in \[0, 1\]"),
        ((image[:, :8], 0), 3, r"\[N, 3, 16, 16\]"),
        ((image, 6), 3, "among the 6 class_names"),
    ]:
        with pytest.raises(cl.UserError, match=words):
            stock().test(model, [DataLoader([sample])] * count)
    with pytest.raises(cl.UserError, match="StreamTrainer only"):
        stock().fit(model, DataLoader([(image, 0)]))
