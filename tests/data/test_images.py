import io
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, PngImagePlugin

from cl_lightning import Augmentation
from cl_lightning.data.images import decoding
from cl_lightning.data.images.decoding import inspect_files, read_image
from cl_lightning.data.images.device_augmentation import can_run_on_device
from cl_lightning.data.images.reading import Reading
from cl_lightning.data.images.transforms import make_transform
from tests.odd_images import RAMP, faulty_exif, write_deep_colour


@pytest.mark.parametrize(
    ("picture", "name", "seen"),
    [
        (Image.new("L", (4, 4), 100), "grey.png", (100, 100, 100)),
        (Image.new("RGB", (4, 4), (255, 0, 0)).convert("P"), "palette.gif", (255, 0, 0)),
        (Image.new("RGBA", (4, 4), (0, 0, 0, 0)), "clear.png", (255, 255, 255)),
        (Image.new("LA", (4, 4), (0, 128)), "half.png", (127, 127, 127)),
        (Image.new("CMYK", (4, 4), (255, 0, 0, 0)), "cyan.tif", (0, 255, 255)),
        (Image.fromarray(np.full((4, 4), 100 * 257, np.uint16)), "deep.png", (100, 100, 100)),
        (Image.new("F", (4, 4), 0.4), "unit.tif", (102, 102, 102)),
        (Image.new("F", (4, 4), 102.0), "float.tif", (102, 102, 102)),
        (Image.new("F", (4, 4), float("nan")), "masked.tif", (0, 0, 0)),
        (Image.new("RGB", (4, 4), (1, 2, 3)), "wavelets.jp2", (1, 2, 3)),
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


def test_faulty_metadata_costs_nothing():
    Image.new("RGB", (8, 4)).save("turned.jpg", exif=faulty_exif())
    assert read_image("turned.jpg").size == (4, 8)
    Image.new("RGB", (8, 4)).save("garbage.webp", exif=b"Exif\0\0no TIFF at all")
    (history := PngImagePlugin.PngInfo()).add_text("XML:com.adobe.xmp", "x" * 3_000_000, zip=True)
    Image.new("RGB", (8, 4)).save("edited.png", pnginfo=history)
    assert read_image("garbage.webp").size == read_image("edited.png").size == (8, 4)


def test_a_given_picture_is_left_as_it_is():
    Image.new("RGB", (8, 4)).save("turned.jpg", exif=faulty_exif())
    with Image.open("turned.jpg") as picture:
        assert (read_image(picture).size, picture.size) == ((4, 8), (8, 4))


def test_heic_is_read_with_the_extra_and_else_names_it(monkeypatch):
    pillow_heif = pytest.importorskip("pillow_heif")
    pillow_heif.from_pillow(Image.new("RGB", (64, 48), (200, 0, 0))).save("phone.HEIC")
    assert read_image("phone.HEIC").getpixel((9, 9)) == pytest.approx((200, 0, 0), abs=6)
    monkeypatch.setattr(decoding, "_formats", lambda: decoding._FORMATS)
    assert "[heic]" in next(inspect_files(["phone.HEIC"])).fault


@pytest.mark.parametrize(
    ("values", "flat"),
    [
        ((RAMP * 4095).astype(np.uint16), True),
        ((RAMP * 1000 + 30000).astype(np.uint16), True),
        ((RAMP * 255).astype(np.int32), True),
        ((RAMP * 2 - 1).astype(np.float32), True),
        ((RAMP * 4000).astype(np.float32), True),
        ((RAMP * 4095).astype(np.uint16)[..., None].repeat(3, 2), True),
        ((RAMP * 30000).astype(np.uint16), False),
        ((RAMP * 10).astype(np.uint8), False),
    ],
)
def test_only_deep_images_that_would_be_lost_are_stretched(values, flat):
    if values.ndim == 3:
        write_deep_colour(Path("deep"), values)
    else:
        Image.fromarray(values).save("deep", "TIFF")
    assert next(inspect_files(["deep"]))[:2] == (None, flat)
    stretched = np.asarray(read_image("deep", stretch=True))[..., 0]
    wanted = RAMP * 255 if flat else np.asarray(read_image("deep"))[..., 0]
    assert np.abs(stretched - wanted).max() <= (17 if values.ndim == 3 else 2)


@pytest.mark.slow
def test_a_photo_of_200_megapixels_is_read_at_a_reduced_scale(monkeypatch):
    Image.new("L", (16320, 12240), 120).save("phone.jpg")
    assert read_image("phone.jpg", 448).size == (2040, 1530)
    assert read_image("phone.jpg").size == (8160, 6120)
    monkeypatch.setattr(decoding, "MAX_JPEG_PIXELS", 150_000_000)
    assert next(inspect_files(["phone.jpg"])).fault == "more than 150,000,000 pixels"


def test_pad_and_squash_keep_both_ends():
    picture = Image.new("RGB", (64, 16), "blue")
    picture.paste("red", (0, 0, 16, 16))
    picture.save(file := io.BytesIO(), "PNG")
    padded, squashed = (Reading(None, False, x, 16)(file.getvalue()) for x in ("pad", "squash"))
    for square in (padded, squashed):
        assert [square.getpixel((x, 8)) for x in (0, 15)] == [(255, 0, 0), (0, 0, 255)]
    assert (padded.getpixel((0, 0)), squashed.getpixel((0, 0))) == ((128, 128, 128), (255, 0, 0))
    assert Reading(None, False, "pad", 16)(Image.new("L", (5000, 1))).size == (16, 16)


def test_faults_are_found_before_training(monkeypatch):
    noise = np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8)
    Image.fromarray(noise).save("good.jpg")
    Path("cut.jpg").write_bytes(Path("good.jpg").read_bytes()[:-500])
    Path("empty.png").touch()
    Image.new("L", (100, 100)).save("huge.png")
    monkeypatch.setattr(decoding, "MAX_PIXELS", 5000)
    names = ["good.jpg", "cut.jpg", "empty.png", "huge.png", "gone.png"]
    good, cut, empty, huge, gone = (found.fault for found in inspect_files(names))
    assert good is None
    assert "truncated" in cut
    assert "empty" in empty
    assert huge == "more than 5,000 pixels"
    assert gone == "No such file or directory"


def test_a_shift_moves_the_image_by_whole_pixels_up_to_its_limit():
    torch.manual_seed(0)
    picture, settings = Image.new("RGB", (20, 20)), Augmentation(shift=0.1)
    picture.putpixel((10, 10), (255, 0, 0))
    transform = make_transform(20, 1.0, settings)
    found = {tuple(*(transform(picture)[0] == 1).nonzero().tolist()) for _ in range(300)}
    assert found == {(y, x) for y in range(8, 13) for x in range(8, 13)}
    assert settings.changes_images
    assert not can_run_on_device(settings)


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
