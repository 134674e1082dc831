"""Times the indexing of class folders and of manifests, each size in a process of its own.

Indexing is all that `fit` does before it decodes an image: listing, hashing each file, splitting,
and cutting into tasks. The check that then decodes every image is timed on the smallest size.
"""

import argparse
import io
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

CLASSES = 1000


def grow(root: Path, start: int, stop: int) -> None:
    """Add images, and list all of them in a manifest."""
    Image.new("RGB", (32, 32)).save(content := io.BytesIO(), "JPEG")
    rows = ["path,label"]
    for index in range(stop):
        name = f"class-{index % CLASSES:04d}"
        rows.append(f"images/{name}/photo-{index:07d}.jpg,{name}")
        if index < CLASSES:
            (root / "images" / name).mkdir(parents=True, exist_ok=True)
        if index >= start:
            # The number after the picture's end makes no two files copies.
            unique = content.getvalue() + index.to_bytes(4)
            (root / rows[-1].partition(",")[0]).write_bytes(unique)
    (root / "list.csv").write_text("\n".join(rows))


def peak_gigabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def measure(root: Path, check: bool) -> None:
    from cl_lightning import TaskStreamDataModule
    from cl_lightning.data.streams.building import build_stream
    from cl_lightning.data.streams.readable import readable
    from cl_lightning.trainer.tracking.progress import ProgressDisplay

    imported, display = peak_gigabytes(), ProgressDisplay(enabled=True)
    with display.shown():
        start = time.perf_counter()
        settings = TaskStreamDataModule(root=root).settings
        stream = build_stream(settings, 0, decode=False, track=display.track)
        splits = stream.splits()
        stream.split_hash()
        seconds = time.perf_counter() - start
        count = sum(len(x.train) + len(x.evaluation) for x in splits)
        line = (
            f"{root.name}: {count:,} images in {seconds:.1f} s, {1e6 * seconds / count:.0f} µs "
            f"each; peak {peak_gigabytes():.2f} GB, of which imports {imported:.2f}"
        )
        if check:
            readable(stream.tasks, settings, stream.copies, display.track)
            line += f"; decoding them takes {time.perf_counter() - start - seconds:.1f} s more"
    print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[50_000, 250_000, 500_000])
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--check", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.measure:
        measure(given.measure, given.check)
        return
    sizes = sorted(given.sizes)
    with tempfile.TemporaryDirectory() as folder:
        for start, stop in zip([0, *sizes], sizes, strict=False):
            grow(Path(folder), start, stop)
            for name in ("images", "list.csv"):
                check = ["--check"] if not start and name == "images" else []
                command = [sys.executable, __file__, "--measure", Path(folder, name), *check]
                subprocess.run(command, check=True)


if __name__ == "__main__":
    main()
