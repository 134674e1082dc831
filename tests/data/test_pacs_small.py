"""The script that cuts pacs-small."""

import hashlib
import subprocess
import sys
from pathlib import Path

from PIL import Image

from tests.helpers import ROOT

DOMAINS = {"art_painting": "jpg", "cartoon": "jpg", "photo": "jpg", "sketch": "png"}
CLASSES = ("dog", "elephant", "giraffe", "guitar", "horse", "house", "person")


def cut(pacs):
    command = [sys.executable, ROOT / "benchmarks/pacs_small.py", pacs, "data"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_each_class_gives_forty_and_twenty_images_by_the_hash_of_their_names():
    for domain, suffix in DOMAINS.items():
        for name in CLASSES:
            (folder := Path("pacs", domain, name)).mkdir(parents=True)
            for row in range(63):
                Image.new("RGBA" if suffix == "png" else "RGB", (8, 6)).save(
                    folder / f"{row}.{suffix}"
                )
    Path("pacs/sketch/dog/._0.png").write_text("What macOS puts into an archive.")
    assert cut("pacs").returncode == 0

    rows = sorted(range(63), key=lambda row: hashlib.sha256(f"{row}.png".encode()).hexdigest())
    for split, expected in (("train", rows[:40]), ("test", rows[40:60])):
        files = Path("data/pacs-small/sketch", split, "dog").iterdir()
        assert {file.name for file in files} == {f"{row}.jpg" for row in expected}
    assert len(list(Path("data/pacs-small").rglob("*.jpg"))) == 4 * 7 * 60
    with Image.open(f"data/pacs-small/sketch/train/dog/{rows[0]}.jpg") as image:
        assert (image.format, image.size) == ("JPEG", (112, 112))


def test_another_folder_is_refused_and_nothing_is_written():
    done = cut("elsewhere")
    assert done.returncode == 1
    assert "holds art_painting, cartoon, photo, sketch" in done.stderr
    assert not Path("data").exists()
