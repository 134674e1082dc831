from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from cl_lightning import Augmentation
from cl_lightning.data.images import decoding
from cl_lightning.data.images.decoding import find_faults, read_image
from cl_lightning.data.images.transforms import make_transform


@pytest.mark.parametrize(
    ("picture", "name", "seen"),
    [
        (Image.new("L", (4, 4), 100), "grey.png", (100, 100, 100)),
        (Image.new("RGB", (4, 4), (255, 0, 0)).convert("P"), "palette.gif", (255, 0, 0)),
        (Image.new("RGBA", (4, 4), (0, 0, 0, 0)), "clear.png", (255, 255, 255)),
        (Image.new("LA", (4, 4), (0, 128)), "half.png", (127, 127, 127)),
        (Image.new("CMYK", (4, 4), (255, 0, 0, 0)), "cyan.tif", (0, 255, 255)),
        (Image.fromarray(np.full((4, 4), 100 * 257, np.uint16)), "deep.png", (100, 100, 100)),
        (Image.new("RGB", (4, 4), (1, 2, 3)), "plain.bmp", (1, 2, 3)),
    ],
)
def test_pictures_come_out_as_a_person_sees_them(picture, name, seen):
    picture.save(name)
    assert read_image(Path(name).rename("misnamed.jpg")).getpixel((0, 0)) == seen


def test_exif_rotation_is_applied():
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (8, 4)).save("turned.jpg", exif=exif)
    assert read_image(Path("turned.jpg")).size == (4, 8)


def test_faults_are_found_before_training(monkeypatch):
    noise = np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8)
    Image.fromarray(noise).save("good.jpg")
    Path("cut.jpg").write_bytes(Path("good.jpg").read_bytes()[:-500])
    Path("empty.png").touch()
    Image.new("L", (100, 100)).save("huge.png")
    monkeypatch.setattr(decoding, "MAX_PIXELS", 5000)
    names = ["good.jpg", "cut.jpg", "empty.png", "huge.png", "gone.png"]
    good, cut, empty, huge, gone = find_faults([Path(name) for name in names])
    assert good is None
    assert "truncated" in cut
    assert "empty" in empty
    assert huge == "more than 5,000 pixels"
    assert gone == "No such file or directory"


def test_evaluation_resizes_the_short_side_and_crops_the_centre():
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 255, (50, 100, 3), np.uint8))
    expected = picture.resize((512, 256), Image.BICUBIC).crop((144, 16, 368, 240))
    tensor = make_transform(224, 0.875)(picture)
    torch.testing.assert_close(tensor, torch.tensor(np.array(expected)).movedim(2, 0) / 255)


@pytest.mark.parametrize(
    "option", [{"min_crop_area": 0.1}, {"flip": 1.0}, {"color_jitter": 1.0}, {"grayscale": 1.0}]
)
def test_each_augmentation_acts(option):
    torch.manual_seed(0)
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 255, (20, 20, 3), np.uint8))
    changed = make_transform(16, 1.0, Augmentation(**option))(picture)
    assert changed.shape == (3, 16, 16)
    assert not torch.equal(changed, make_transform(16, 1.0)(picture))
