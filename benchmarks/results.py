"""Makes the tables of docs/results.md: cuts cifar100-small, trains, and calls `report`.

Runs resume, so this can be stopped and started again. Each run's results.json goes to docs/results.
"""

import argparse
import hashlib
import pickle
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path

from PIL import Image

from cl_lightning.data.datamodule import DEFAULT_ROOT
from cl_lightning.data.sources.named.packed import read_cifar100

PAGE = Path(__file__).parents[1] / "docs/results.md"
FIGURES = PAGE.with_suffix("")
COMMAND = [sys.executable, "-m", "cl_lightning"]

#: The images of each class in cifar100-small.
KEPT = {"train": 50, "test": 20}

THREE_SEEDS = ["best", "hide_prompt", "evoprompt"]
ONE_SEED = ["joint", "linear_probe", "nme", "ranpac", "ranpac_frozen"]
#: Evaluating after every task would make these runs a third longer.
SCORED_ONCE = ["adapromptcl", "coda_prompt", "dualprompt", "esn", "ft_seq", "inflora", "l2p", "lae"]
SCORED_ONCE += ["s_iprompts", "s_prompt_plus_plus", "slca", "vpt"]
TASK_METHODS = [
    "meat",
    "adaptor_bert",
    "classifier",
    "finetuning",
    "hat",
    "individual",
    "lwf",
    "piggyback",
]
EXTRA = {name: ["--trainer.evaluate_every_n_tasks=10"] for name in SCORED_ONCE}
EXTRA["s_iprompts"] += ["--model.lr=0.01"]  # Its config's rate is for six epochs on domains.


def cut_cifar(root: Path, target: Path) -> None:
    """Keep each class's first images, by their names' SHA-256."""
    catalog = read_cifar100(root)  # This downloads the files, and checks them before they are read.
    unfinished = target.with_name(f"{target.name}.partial")
    for split, samples in (("train", catalog.train), ("test", catalog.test)):
        batch = pickle.loads((root / "cifar-100-python" / split).read_bytes(), encoding="latin1")
        classes = defaultdict(list)
        for name, sample in zip(batch["filenames"], samples or (), strict=True):
            classes[sample.class_name].append((name, sample.image))
        for class_name, images in classes.items():
            (folder := unfinished / split / class_name).mkdir(parents=True, exist_ok=True)
            images.sort(key=lambda image: hashlib.sha256(image[0].encode()).digest())
            for name, pixels in images[: KEPT[split]]:
                Image.fromarray(pixels).save(folder / name)
    unfinished.rename(target)


def make_table(
    name: str, runs: list[tuple[str, int]], flags: list[str], out: Path, *, only_missing: bool
) -> None:
    folders = []
    for config, seed in runs:
        folder, kept = (x / name / f"{config}-seed{seed}" for x in (out, FIGURES))
        if only_missing and kept.exists():
            folders.append(kept)
            continue
        fit = [f"--config=small/{config}", *flags, *EXTRA.get(config, [])]
        fit += [f"--seed_everything={seed}", f"--trainer.default_root_dir={folder}"]
        subprocess.run([*COMMAND, "fit", *fit, "--trainer.logger=false"], check=True)
        kept.mkdir(parents=True, exist_ok=True)
        shutil.copy(folder / "results.json", kept)
        folders.append(folder)
    report = out / f"{name}-report"
    subprocess.run([*COMMAND, "report", *folders, f"--out={report}", "--overwrite"], check=True)
    table = (report / "report.md").read_text(encoding="utf-8")
    between = rf"(?s)(?<=<!-- {name} -->\n).*?(?=\n<!-- end -->)"
    page = re.sub(between, lambda _: table, PAGE.read_text(encoding="utf-8"), count=1)
    PAGE.write_text(page, encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DEFAULT_ROOT, help="Holds the data sets.")
    parser.add_argument("--out", type=Path, default=Path("runs/results"), help="Gets the runs.")
    parser.add_argument("--only_missing", action="store_true", help="Keep the runs on record.")
    given = parser.parse_args()
    table = partial(make_table, out=given.out, only_missing=given.only_missing)
    data = given.data.expanduser()
    if not (cifar := data / "cifar100-small").exists():
        cut_cifar(data, cifar)
    runs = [(x, seed) for x in THREE_SEEDS for seed in (1, 2, 3)] + [
        (x, 1) for x in ONE_SEED + SCORED_ONCE
    ]
    table("classes", runs, ["--config=overlays/results", f"--data.root={cifar}"])
    if (data / "pacs-small").exists():
        flags = ["--config=data/three_tasks", f"--data.root={data}"]
        table("tasks", [(x, 1) for x in TASK_METHODS], flags)
    else:
        print(f"{data} holds no pacs-small, so the table of tasks stays as it is.", file=sys.stderr)


if __name__ == "__main__":
    main()
