"""The data module under Lightning's own `Trainer`, and the stream that it holds."""

import shutil
from dataclasses import FrozenInstanceError

import pytest
import torch
from lightning.pytorch import Trainer
from torch.utils.data import DataLoader, TensorDataset

import cl_lightning as cl
from cl_lightning.data.streams.building import build_stream, list_source
from cl_lightning.data.streams.cutting import samples_of
from cl_lightning.data.streams.hashing import with_content


def stock():
    return Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)


def fit(method, data, folder="run", **options):
    trainer = cl.StreamTrainer(default_root_dir=folder, logger=False, accelerator="cpu")
    return trainer.fit(method, data, **options)


def digits(**settings):
    caps = {"max_images_per_class": 3, "max_test_images_per_class": 5, "max_classes": 6}
    return cl.TaskStreamDataModule("digits", num_tasks=2, image_size=16, **caps | settings)


def accuracies(found):
    return [value for of_loader in found for value in of_loader.values()]


@pytest.mark.parametrize("scenario", ["class", "task"])
def test_a_stock_trainer_gives_the_runs_own_accuracies(vit, scenario):
    settings = {"scenario": scenario, "batch_size": 4, "crop_fraction": 0.8}
    expected = fit(cl.NME(str(vit)), digits(**settings))["accuracy_matrix"][-1]
    assert min(expected) < 100
    method, data = cl.load_method("run"), digits(**settings)
    found = stock().test(method, datamodule=data, verbose=False)
    assert accuracies(found) == pytest.approx(expected, abs=1e-3)
    scores = stock().predict(method, datamodule=data)
    assert [torch.cat(batches).shape for batches in scores] == [(15, 6), (15, 6)]
    with pytest.raises(cl.UserError, match="no validation images"):
        stock().validate(method, datamodule=data)
    with pytest.raises(cl.UserError, match="StreamTrainer"):
        stock().fit(method, datamodule=data)


def test_a_stock_trainer_validates_a_run_that_reads_no_test_image(vit):
    data = digits(validation_fraction=0.05)
    expected = fit(method := cl.NME(str(vit)), data)["accuracy_matrix"][-1]
    found = stock().validate(method, datamodule=data, verbose=False)
    assert accuracies(found) == pytest.approx(expected, abs=1e-3)
    with pytest.raises(cl.UserError, match="reads no test image"):
        stock().test(method, datamodule=data)


def test_the_loaders_hold_no_image_that_the_method_has_learned(vit, colours):
    def data(**settings):
        return cl.TaskStreamDataModule(
            root=colours / "train", image_size=16, num_tasks=1, **settings
        )

    fit(method := cl.NME(str(vit)), data(test_fraction=0))
    assert len(data().test_dataloader()[0].dataset) > 0
    with pytest.raises(cl.UserError, match="no held-out image"):
        stock().test(method, datamodule=data())


def test_an_extension_is_tested_on_the_images_that_its_run_held_out(vit, colours, tmp_path):
    folders = sorted((colours / "train").iterdir())
    settings = {"root": "photos", "image_size": 16, "num_tasks": 1, "test_fraction": 0.5}
    for folder in folders[:3]:
        shutil.copytree(folder, tmp_path / "photos" / folder.name)
    fit(cl.NME(str(vit)), cl.TaskStreamDataModule(**settings))
    shutil.copytree(folders[3], tmp_path / "photos" / folders[3].name)
    data = cl.TaskStreamDataModule(**settings, extension=True)
    expected = fit(method := cl.NME(str(vit)), data, "grown", start_from="run")
    tested = cl.StreamTrainer(logger=False, accelerator="cpu").test(method, data)
    assert tested["evaluation_sizes"] == expected["evaluation_sizes"]
    found = stock().test(method, datamodule=data, verbose=False)
    assert accuracies(found) == pytest.approx(expected["accuracy_matrix"][-1], abs=1e-3)


def test_a_task_without_test_images_keeps_its_place(vit, colours):
    root = shutil.copytree(colours, "photos")
    for name in ("class00", "class01"):
        shutil.rmtree(f"photos/test/{name}")
    data = cl.TaskStreamDataModule(root=root, image_size=16, num_tasks=3, scenario="task")
    unmeasured, *expected = fit(method := cl.NME(str(vit)), data)["accuracy_matrix"][-1]
    found = stock().test(method, datamodule=data, verbose=False)
    assert unmeasured is None
    assert accuracies(found) == pytest.approx(expected, abs=1e-3)
    assert list(found[-1]) == ["test_accuracy/dataloader_idx_2"]


def test_the_training_loader_is_one_tasks():
    data = digits(batch_size=9)
    [(images, labels)] = data.train_dataloader(1)
    assert images.shape == (9, 3, 16, 16)
    assert sorted(labels.tolist()) == [3, 3, 3, 4, 4, 4, 5, 5, 5]
    with pytest.raises(cl.UserError, match=r"train_dataloader\(task\) with a number from 0 to 1"):
        data.train_dataloader()


def test_a_loader_in_the_wrong_place_is_named(vit):
    loader = DataLoader(TensorDataset(torch.rand(2, 3, 8, 8), torch.arange(2)))
    with pytest.raises(cl.UserError, match="root is a DataLoader"):
        cl.TaskStreamDataModule(loader.dataset, loader)
    with pytest.raises(cl.UserError, match="not a DataLoader"):
        fit(cl.NME(str(vit)), loader)


def test_a_run_leaves_the_data_module_as_it_was(vit, colours, monkeypatch, tmp_path):
    monkeypatch.chdir(colours.parent)
    data = cl.TaskStreamDataModule(root=colours.name, image_size=16, num_tasks=2)
    before = vars(data) | {"init_args": dict(data.init_args)}
    fit(cl.NME(str(vit)), data, tmp_path / "run")
    assert vars(data) == before
    assert data.init_args["root"] == colours.name


def test_a_stream_is_a_function_of_its_arguments_and_cannot_change(colours):
    settings = cl.TaskStreamDataModule(root=colours, num_tasks=2, monitor_fraction=0.3).settings
    stream = build_stream(settings, 1)
    assert stream == build_stream(settings, 1)
    assert all(sample.content for sample in samples_of(stream.tasks))
    with pytest.raises(FrozenInstanceError):
        stream.tasks = ()
    with pytest.raises(TypeError):
        stream.tasks[0].train[0] = None
    listed = list_source(settings).train
    assert with_content(listed, colours, None)[0].content
    assert not listed[0].content
