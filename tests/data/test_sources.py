import functools
import hashlib
import http.server
import pickle
import runpy
import tarfile
import threading
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.datasets import CIFAR100

from cl_lightning import UserError
from cl_lightning.data.images.decoding import read_image
from cl_lightning.data.sources.folder import read_folder
from cl_lightning.data.sources.named.digits import read_digits
from cl_lightning.data.sources.named.imagenet_r import read_imagenet_r
from cl_lightning.data.sources.named.packed import CIFAR_MIRRORS, read_cifar100
from tests.helpers import ROOT


def touch(*names):
    for name in names:
        Path("root", name).parent.mkdir(parents=True, exist_ok=True)
        Path("root", name).touch()
    return Path("root")


def keys(samples):
    return [sample.key for sample in samples]


@pytest.mark.parametrize("held_out", ["test", "Val", "VALID"])
def test_split_folders_in_any_case_with_clutter(held_out):
    root = touch(
        *("Train/b/1.JPG", "Train/b/deeper/2.webp", "Train/a, 猫/1.png", f"{held_out}/b/3.tif"),
        *("README.md", ".DS_Store", "__MACOSX/Train/b/._1.JPG", "Train/b/._1.JPG"),
        *("Train/b/Thumbs.db", "Train/.ipynb_checkpoints/1.png", "Train/__MACOSX/1.png"),
    )
    catalog = read_folder(root, "class")
    assert catalog.classes == ["a, 猫", "b"]
    assert keys(catalog.train) == ["Train/a, 猫/1.png", "Train/b/1.JPG", "Train/b/deeper/2.webp"]
    assert keys(catalog.test) == [f"{held_out}/b/3.tif"]


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("Training/{}", "Testing/{}"),
        ("train_set/{}", "Validation Data/{}"),
        ("train2017/{}", "val2017/{}"),
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}"),
        ("{}/train", "{}/test"),
    ],
)
def test_other_ways_to_split(train, test):
    names = [[f"{x.format(name)}/1.png" for name in "ab"] for x in (train, test)]
    catalog = read_folder(touch(*names[0], *names[1]), "class")
    assert (catalog.classes, keys(catalog.train), keys(catalog.test)) == (["a", "b"], *names)


@pytest.mark.parametrize("unlabelled", ["test/1.png", "test/unknown/1.png", "test/test/1.png"])
@pytest.mark.parametrize("labelled", [["val/a/2.png"], []])
def test_a_test_folder_without_labels_is_passed_over_and_named(caplog, unlabelled, labelled):
    catalog = read_folder(touch("train/a/1.png", "train/b/1.png", unlabelled, *labelled), "class")
    assert (catalog.test and keys(catalog.test)) == (labelled or None)
    assert "These are not: test." in caplog.text


def test_names_that_only_mention_a_split_are_classes():
    catalog = read_folder(touch("steam_train/old/1.png", "bus/1.png", "test tube/1.png"), "class")
    assert (catalog.classes, catalog.test) == (["bus", "steam_train", "test tube"], None)


def test_thumbnails_are_no_photos_and_no_class():
    clutter = ["@eaDir/a", "#recycle", "$RECYCLE.BIN", "Thumbnails", "a/@__thumb", "a/thumbs"]
    root = touch("a/1.png", "b/2.png", "thumbs/up.png", *(f"{x}/1.png" for x in clutter))
    assert keys(read_folder(root, "class").train) == ["a/1.png", "b/2.png", "thumbs/up.png"]


def test_other_files_are_read_if_they_are_images_and_else_counted(caplog):
    root = touch("a/clip.mp4", "a/README.md", "b/1.png", "b/Thumbs.db", "b/notes")
    for name in ("download", "photo.jpg_large", "raw.NEF"):
        Image.new("RGB", (4, 4)).save(root / "a" / name, "TIFF")
    assert keys(read_folder(root, "class").train) == ["a/download", "a/photo.jpg_large", "b/1.png"]
    assert "3 file(s) in class folders are left out" in caplog.text
    assert "a/clip.mp4, a/raw.NEF, b/notes" in caplog.text


def test_batches_around_the_classes_are_pointed_out(caplog):
    read_folder(touch(*(f"{x}/{y}/1.png" for x in ("may", "june") for y in "ab")), "class")
    assert "are june, may, and their sub-folders (a, b) are pooled" in caplog.text


def test_a_class_called_train_is_not_a_split():
    catalog = read_folder(touch("bus/1.png", "train/1.png", "test/1.png"), "class")
    assert (catalog.classes, catalog.test) == (["bus", "test", "train"], None)


def test_accents_match_however_they_are_composed():
    decomposed = unicodedata.normalize("NFD", "café")
    catalog = read_folder(touch(f"train/{decomposed}/1.png", "test/café/1.png"), "class")
    assert catalog.classes == [catalog.test[0].class_name] == [decomposed]


def test_links_are_followed_but_not_their_loops():
    root = touch("a/1.png")
    (root / "b").symlink_to("a")
    (root / "a/loop").symlink_to(".")
    assert keys(read_folder(root, "class").train) == ["a/1.png", "b/1.png"]


@pytest.mark.parametrize("splits", [[""], ["train/", "test/"]])
@pytest.mark.parametrize("scenario", ["domain", "task"])
def test_domain_folders(splits, scenario):
    names = [f"{d}/{s}{c}/1.png" for d in ("sketch", "photo") for s in splits for c in "ab"]
    catalog = read_folder(touch(*names), scenario)
    assert (catalog.domains, catalog.classes) == (["photo", "sketch"], ["a", "b"])
    assert len(catalog.train) == 4


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["a/1.png", "b/notes.txt"], "hold no images: b"),
        (["train/a/1.png", "test/z/1.png"], "test but not in .*train: z"),
        (["1.png"], "no class folders"),
        (["test/a/1.png"], "has 'test' but no 'train'"),
        (["photo/train/a/1.png"], r"holds domains \(photo\)"),
        ([], "not a folder"),
        (["train/1.png", "test/2.png", "labels.csv"], r"are splits.* If root/labels.csv has"),
        (["Training/1.png", "valid/2.png", "test1/3.png"], "are splits"),
        (["train/mug/1.png", "test/Mug/2.png"], "Mug. Did you mean 'mug'"),
        (["a/train/1.png", "b/test/2.png"], "have no 'train': b"),
        (["a/" + "x/" * 70 + "1.png"], "More than 64 folders"),
    ],
)
def test_odd_folders_are_explained(files, message):
    with pytest.raises(UserError, match=message):
        read_folder(touch(*files), "class")


def test_digits():
    catalog = read_digits()
    assert (len(catalog.train), len(catalog.test)) == (1437, 360)
    assert max(sample.image.max() for sample in catalog.test) == 255


def test_imagenet_r_has_the_split_of_the_released_code():
    with pytest.raises(UserError, match=r"has 0 in 0\.\nFetch https://"):
        read_imagenet_r(Path("root"))
    names = sorted(f"n{label:08d}/art_{index}.jpg" for label in range(200) for index in range(150))
    catalog = read_imagenet_r(touch("imagenet-r/README.txt", *(f"imagenet-r/{x}" for x in names)))
    order = torch.randperm(30000, generator=torch.Generator().manual_seed(42)).tolist()
    assert order[:5] == [7542, 10109, 19114, 5209, 9270]
    assert set(keys(catalog.test)) == {names[index] for index in order[24000:]}
    assert sorted(keys(catalog.train + catalog.test)) == names


@pytest.fixture
def cifar_server(monkeypatch):
    """Serve a small archive in CIFAR-100's format on loopback. Yields the requested paths."""
    (folder := Path("site", CIFAR100.base_folder)).mkdir(parents=True)

    def md5_of(path, content=None):
        if content:
            path.write_bytes(pickle.dumps(content))
        return hashlib.md5(path.read_bytes()).hexdigest()

    planes = np.repeat(np.uint8([[10, 20, 30]]), 1024, axis=1)
    for split, labels in {"train": [1, 0, 1], "test": [0]}.items():
        content = {"data": planes.repeat(len(labels), axis=0), "fine_labels": labels}
        content["filenames"] = [f"{split}_{index}.png" for index in range(len(labels))]
        monkeypatch.setattr(CIFAR100, f"{split}_list", [[split, md5_of(folder / split, content)]])
    meta = md5_of(folder / "meta", {"fine_label_names": ["apple", "bear"]})
    monkeypatch.setitem(CIFAR100.meta, "md5", meta)
    with tarfile.open(archive := Path("site", CIFAR100.filename), "w:gz") as packed:
        packed.add(folder, folder.name)
    monkeypatch.setattr(CIFAR100, "tgz_md5", md5_of(archive))

    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            super().do_GET()

    handler = functools.partial(Handler, directory="site")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(
            CIFAR100, "url", f"http://127.0.0.1:{server.server_port}/{archive.name}"
        )
        monkeypatch.setitem(CIFAR_MIRRORS, "cifar100", f"{CIFAR100.url}.mirror")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield requests
        server.shutdown()


def test_cifar100_is_downloaded_once(cifar_server, capsys):
    read_cifar100(Path("cache"))
    cifar_server.clear()
    catalog = read_cifar100(Path("cache"))
    assert cifar_server == []
    assert capsys.readouterr().out == ""
    assert [sample.class_name for sample in catalog.train] == ["bear", "apple", "bear"]
    assert catalog.test[0].image[5, 5].tolist() == [10, 20, 30]


def test_the_small_protocol_is_cut_by_the_hash_of_the_file_names(cifar_server):
    script = runpy.run_path(str(ROOT / "benchmarks/cifar100_small.py"))
    script["KEPT"]["train"] = 1
    script["cut_cifar"](Path("cache"), Path("small"))
    first = min("train_0.png", "train_2.png", key=lambda x: hashlib.sha256(x.encode()).hexdigest())
    found = sorted(x.relative_to("small").as_posix() for x in Path("small").rglob("*.png"))
    assert found == ["test/apple/test_0.png", "train/apple/train_1.png", f"train/bear/{first}"]
    assert read_image("small/test/apple/test_0.png").getpixel((5, 5)) == (10, 20, 30)


def test_a_failed_download_says_what_to_put_where(cifar_server):
    Path("site", CIFAR100.filename).unlink()
    with pytest.raises(UserError, match=r"not in cache.*\nFetch http.*cifar-100-python.tar.gz"):
        read_cifar100(Path("cache"))
