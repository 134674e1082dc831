"""A torch `Dataset` as the source."""

import doctest
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning import seed_everything
from torch.utils.data import ChainDataset, DataLoader, Dataset, Subset, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

import cl_lightning as cl
from cl_lightning.data.sources import torch_dataset
from tests.helpers import checkpoint, results
from tests.photo_helpers import extend, scores, write_photos


class Listed(Dataset):
    def __init__(self, *items):
        self.items = items

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.items[index]


@pytest.fixture
def fit(vit):
    def run(source, to="run", start_from=None, **options):
        seed_everything(1)
        data = cl.TaskStreamDataModule(source, image_size=16, **{"num_tasks": 1} | options)
        trainer = cl.StreamTrainer(default_root_dir=to, logger=False)
        return trainer.fit(cl.NME(str(vit)), data, start_from=start_from)

    return run


@pytest.mark.parametrize(
    ("transform", "workers"),
    [(None, 0), (transforms.ToTensor(), 1), (transforms.PILToTensor(), 0), (np.array, 0)],
)
def test_a_dataset_trains_as_its_folder_does(fit, colours, transform, workers):
    train, test = (ImageFolder(colours / split, transform) for split in ("train", "test"))
    found = fit(cl.DatasetSource(train, test), num_tasks=3, num_workers=workers)
    wanted = fit("folder", "of_folder", root=colours, num_tasks=3)
    assert found["accuracy_matrix"] == wanted["accuracy_matrix"]
    assert found["provenance"]["class_order"] == wanted["provenance"]["class_order"]
    torch.testing.assert_close(checkpoint()["state_dict"], checkpoint("of_folder")["state_dict"])


def test_numbers_keep_their_order_and_copies_count_once(fit):
    images = torch.rand(60, 1, 8, 8, generator=torch.Generator().manual_seed(0))
    found = fit(TensorDataset(images.repeat(2, 1, 1, 1), torch.arange(120) % 12))
    assert found["provenance"]["class_order"] == [str(label) for label in range(12)]
    assert (found["evaluation_sizes"], found["provenance"]["copies"]["duplicates"]) == ([12], 60)


def test_such_a_run_resumes_from_python_only_and_says_so(cli, fit):
    photos = ImageFolder(write_photos("photos"))
    first = fit(photos)
    assert fit(photos) == first
    assert "cannot repeat the run" in " ".join(Path("run/config.yaml").read_text().split())
    cli("fit", "--config=run/config.yaml").refused("torch Dataset", "Python")
    cli("test", "--ckpt_path=run").refused("torch Dataset", "--data.root")
    with pytest.raises(cl.UserError, match="other images"):
        fit(ImageFolder("photos", transforms.Grayscale()))
    cli(*extend(write_photos("more", ["elk"]))).ok()
    assert cl.Predictor("new").class_names == ["cat", "dog", "elk"]


def test_the_record_knows_a_datasets_images_and_their_files(cli, fit):
    photos = ImageFolder(write_photos("photos", ["cat", "dog", "elk"]), transforms.Resize(12))
    fit(Subset(photos, range(20)))
    write_photos("known")
    assert scores(cli("test", "--ckpt_path=run", "--data.root=known"))["task-1"][0] == 4
    grown = fit(photos, "new", start_from="run", extension=True)
    assert grown["evaluation_sizes"] == [4, 2]
    cli(*extend("photos", new="by_folder")).ok()
    assert results("by_folder")["evaluation_sizes"] == [4, 2]
    for run in ("new", "by_folder"):
        assert checkpoint(run)["tasks"][-1]["class_names"] == ("elk",)


GREY = torch.full((3, 4, 4), 0.5)


class Noisy(Listed):
    def __getitem__(self, index):
        return torch.rand(3, 4, 4), 0


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (DataLoader(Listed((GREY, 0))), "DataLoader. Give its `dataset`"),
        (ChainDataset([]), "__len__ and __getitem__"),
        (Listed(), "is empty"),
        (Listed({"image": GREY, "label": 0}), "Item 0 of the Listed is a dict"),
        (Listed((GREY, 0), (GREY - 1, 1)), "Item 1 .* Take Normalize away"),
        (Listed((torch.zeros(8, 8, 3), 0)), r"\[C, H, W\]"),
        (Listed((GREY, torch.tensor([0, 1]))), "no whole number or name"),
        (Listed(("a.png", 0)), "is a path"),
        (Listed((GREY, 1), (GREY, "1")), "both called '1'"),
        (Noisy(0), "random transforms"),
        (cl.DatasetSource(Listed((GREY, 0)), Listed((GREY, 7))), "lacks: 7"),
    ],
)
def test_what_cannot_be_a_source_is_refused_before_training(fit, source, words):
    with pytest.raises(cl.UserError, match=words):
        fit(source)
    assert not Path("run").exists()


def test_a_loader_in_place_of_the_data_module_gets_a_message(vit):
    trainer, loader = cl.StreamTrainer(logger=False), DataLoader(Listed((GREY, 0)))
    for command in (trainer.fit, trainer.test):
        with pytest.raises(cl.UserError, match=r"not a DataLoader.*TaskStreamDataModule\(dataset"):
            command(cl.NME(str(vit)), loader)


def test_the_docstring_example_runs():
    assert doctest.testmod(torch_dataset) == (0, 3)
