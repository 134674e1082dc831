"""Large JPEGs are decoded at a reduced scale, but never for a model that learned otherwise."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, JpegImagePlugin

import cl_lightning as cl
from cl_lightning.data.images.decoding import read_image
from cl_lightning.data.images.transforms import least_side, make_transform
from tests.helpers import checkpoint


def write_photo(path, size, seed=0):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), dtype=np.uint8)
    Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC).save(path)
    return path


@pytest.fixture
def scales(monkeypatch):
    """The sides that have been asked of the decoder, apart from the check of the files."""
    asked, draft = set(), JpegImagePlugin.JpegImageFile.draft

    def noting(self, mode, size):
        asked.update({size[0]} - {1})
        return draft(self, mode, size)

    monkeypatch.setattr(JpegImagePlugin.JpegImageFile, "draft", noting)
    return asked


@pytest.fixture
def fit(config):
    for folder, names in {"photos": "abc", "more": "de"}.items():
        for seed, (name, number) in enumerate((x, y) for x in names for y in range(5)):
            write_photo(f"{folder}/{name}/{number}.jpg", (200, 150), seed)
    return ["fit", "--config", config, "--model=NME", "--data.root=photos"]


def use(cli):
    cli("predict", "--ckpt_path=run", "more").ok()
    cli("test", "--ckpt_path=run").ok()
    cli("test", "--ckpt_path=run", "--data.source=folder", "--data.root=photos").ok()
    cli("extend", "--ckpt_path=run", "--data.root=more", "--trainer.default_root_dir=next").ok()
    cl.Predictor("next").classify("more/d/0.jpg")


def test_a_photo_keeps_twice_the_side_and_its_smallest_crop_is_not_enlarged():
    photo = write_photo("photo.jpg", (2000, 1500))
    small = read_image(photo, least_side(112, 1))
    assert small.size == (500, 375)
    assert read_image(photo, least_side(112, 1, min_crop_area=0.08)).size == (1000, 750)
    transform = make_transform(112, 1)
    assert (transform(small) - transform(read_image(photo))).abs().mean() < 0.005


@pytest.mark.slow
def test_a_new_run_decodes_reduced_wherever_it_is_used(cli, fit, scales):
    cli(*fit).ok()
    assert scales == {32}
    scales.clear()
    cl.Predictor("run").classify("more/d/0.jpg")
    assert scales == {32}
    use(cli)
    assert checkpoint("next")["preprocessing"]["reduced_decoding"] is True


def test_a_run_of_format_1_keeps_whole_photos(cli, fit, scales):
    cli(*fit, "--data.reduced_decoding=false").ok()
    old = checkpoint(name=min(x.name for x in Path("run").glob("task*.ckpt")))
    del old["preprocessing"]["reduced_decoding"], old["config"]["data"]["reduced_decoding"]
    torch.save(old | {"format_version": 1}, "run/last.ckpt")
    assert "Resuming" in cli(*fit).ok().err
    use(cli)
    assert not scales
