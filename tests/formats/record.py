"""Records what a release stores, once: `python -m tests.formats.record CHECKOUT FOLDER`.

CHECKOUT holds the released code, which writes every file. The tests here hold later versions to
FOLDER, so it is never made anew.
"""

import json
import os
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path
from unittest import mock

#: The same on every machine, since the stored runs name it.
SCRATCH = Path("/tmp/format-1")
KEPT = ("last.ckpt", "config.yaml", "results.json", "metrics.csv", ".study")

TINY = {
    "data": {"root": "images", "num_tasks": 2, "image_size": 8, "batch_size": 8},
    "trainer": {"logger": False, "accelerator": "cpu"},
}
TRAINED = ["--model.epochs=2", "--data.augmentation.flip=0.5"]
ADAPTER = [*TRAINED, "--model.bottleneck=4"]
SLOW_LORA = ["--model=SlowLoRA", *TRAINED, "--model.rank=2", "--model.merged_rank=3"]
RECIPE = "{optimizer: SGD, lr: 0.1, schedule: cosine, clip_norm: 0.5}"
ALIGNMENT = "{class_path: ClassifierAlignment, epochs: 2, restart: true, statistics: variance}"
DISCRIMINANT = "{class_path: LinearDiscriminant, restart: true}"
#: The flags of `fit` for each finished run.
RUNS = {
    "SlowLoRA": [*SLOW_LORA, "--data.position_span=0.5"],
    "APER": ["--model=APER", *ADAPTER],
    "EASE": ["--model=EASE", *ADAPTER],
    "FeCAM": ["--model=FeCAM"],
    "SDLoRA": ["--model=SDLoRA", *TRAINED, "--model.rank=2"],
    "TUNA": ["--model=TUNA", *ADAPTER, "--model.callbacks.alignment.epochs=2"],
    "photos": ["--config=photos", "--data.root=photos"],
    "copies": ["--config=photos", "--data.root=copies"],
    "readouts": ["--model=LinearProbe", *TRAINED, "--trainer.readouts=[means, discriminant]"],
    "recipe": ["--model=LinearProbe", *TRAINED, f"--model.recipe={RECIPE}"],
    "alignment": ["--model=LinearProbe", *TRAINED, f"--model.callbacks.mine={ALIGNMENT}"],
    "discriminant": ["--model=LinearProbe", *TRAINED, f"--model.callbacks.mine={DISCRIMINANT}"],
    "int8": ["--model=NME", "--trainer.frozen_precision=int8"],
}
STUDY = {"experiments": {"means": "NME", "fecam": "FeCAM"}, "seeds": [1]}


def keep(run, target):
    target.mkdir(parents=True)
    for name in KEPT:
        with suppress(FileNotFoundError):
            shutil.copy(Path(run, name), target)


def stopped(method, hook, condition, *arguments):
    """Run a command line until a hook of the method finds `condition`, and press Ctrl-C there."""
    from cl_lightning.cli.main import main

    original = getattr(method, hook)

    def stopping(self, *args):
        if condition(self):
            os.kill(os.getpid(), signal.SIGINT)
        return original(self, *args)

    with mock.patch.object(method, hook, stopping):
        assert main(arguments) == 130


def record(folder):
    import cl_lightning as cl
    from tests.formats import inputs

    shutil.copytree(inputs.VIT, SCRATCH / "vit")
    os.chdir(SCRATCH)
    inputs.write_inputs()
    Path("tiny.yaml").write_text(json.dumps(TINY))
    Path("study.yaml").write_text(json.dumps(STUDY))
    vit = f"--model.backbone={SCRATCH / 'vit'}"

    def fit(name, out):
        return ["fit", "--config=tiny.yaml", *RUNS[name], vit, f"--trainer.default_root_dir={out}"]

    def extend(out):
        return [
            "extend",
            "--ckpt_path=runs/photos",
            "--data.root=more",
            f"--trainer.default_root_dir={out}",
        ]

    for name in RUNS:
        inputs.printed(*fit(name, f"runs/{name}"))
    inputs.printed(*extend("runs/extended"))
    changes = ["--remove=class1", "--rename=class3=class2"]
    inputs.printed("edit", "--ckpt_path=runs/extended", *changes, "--out=runs/edited")
    predictions = {}
    for run in sorted(Path("runs").iterdir()):
        keep(run, folder / "finished" / run.name)
        predictions[run.name] = inputs.predictions(run, "images")
    lines = [f"{json.dumps(name)}: {json.dumps(found)}" for name, found in predictions.items()]
    (folder / "predictions.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")

    def in_second_epoch(method):
        return (len(method.tasks), method.stage_epoch) == (2, 1)

    def in_second_task(method):
        return len(method.tasks) == 2

    stopped(
        cl.SlowLoRA, "on_train_epoch_start", in_second_epoch, *fit("SlowLoRA", "stopped/SlowLoRA")
    )
    stopped(cl.FeCAM, "add_task", in_second_task, *fit("FeCAM", "stopped/FeCAM"))
    shutil.rmtree("photos")  # With nothing to score first, the extension stops ahead of its task.
    stopped(cl.WhitenedNME, "features", in_second_task, *extend("stopped/extended"))
    for run in Path("stopped").iterdir():
        keep(run, folder / run)

    inputs.printed("study", "--config=study.yaml", "--config=tiny.yaml", vit, "--out=study")
    for run in Path("study/runs").glob("*/"):
        keep(run, folder / run)
    for file in ("study/.study", "study/table.csv", "study.yaml", "tiny.yaml"):
        shutil.copy(file, folder / file)


if __name__ == "__main__":
    checkout, folder = (Path(x).absolute() for x in sys.argv[1:])
    os.environ["OMP_NUM_THREADS"] = "1"
    os.environ["CL_LIGHTNING_CACHE"] = str(SCRATCH / "cache")
    os.environ["PYTHONPATH"] = str(checkout)  # For the processes that the study starts.
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(checkout))
    try:
        record(folder)
    finally:
        shutil.rmtree(SCRATCH)
