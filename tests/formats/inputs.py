"""The inputs of the stored runs, and what a version makes of them.

`record.py` runs this file under a released version too, so it uses public names where it can.
"""

import contextlib
import io
import json
import re
import shutil
import zlib
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
import yaml

import cl_lightning as cl
from cl_lightning.cli.main import main

VIT = Path(__file__).with_name("format-1") / "vit"


def write_images(folder, classes):
    """Write the runs' images. The size of a PPM file, which is hashed, depends on no library."""
    for label in classes:
        for split, seeds in (("train", range(8)), ("test", range(8, 11))):
            (target := Path(folder, split, f"class{label}")).mkdir(parents=True)
            for seed in seeds:
                base = [30 + 170 * ((label + 1) >> bit & 1) for bit in range(3)] * 64
                pixels = bytes(x + (i * i + 7 * seed * i) % 41 for i, x in enumerate(base))
                (target / f"{seed}.ppm").write_bytes(b"P6 8 8 255\n" + pixels)
    return folder


def write_tasks(folder, scenario, tasks):
    """Write two new classes for each task, or else a domain."""
    for task in tasks:
        domain = f"domain{task}" * (scenario == "domain")
        write_images(Path(folder, domain), [0, 1 + task] if domain else [2 * task, 2 * task + 1])
    return folder


def write_photos(folder, classes, copies=False):
    """Write class folders without a split. With `copies`, each photo lies there twice."""
    for source in Path(write_images("unsplit", classes)).glob("*/*/*.ppm"):
        (target := Path(folder, source.parent.name)).mkdir(parents=True, exist_ok=True)
        shutil.copy(source, target)
        if copies:
            shutil.copy(source, target / f"{source.stem} (1).ppm")
    shutil.rmtree("unsplit")
    return folder


def write_inputs():
    """Write the folders that the runs of `record.py` read."""
    write_tasks("images", "class", range(2))
    write_tasks("more", "class", [2])
    write_photos("photos", range(4))
    write_photos("copies", range(4), copies=True)


def write_clip(folder):
    """Write the other half of `VIT`. It is too large to store, so no library's seed draws it."""
    import open_clip

    tower = {"width": 16, "layers": 1}
    config = {
        "embed_dim": 8,
        "vision_cfg": tower | {"image_size": 8, "patch_size": 4, "head_width": 8},
        "text_cfg": tower | {"context_length": 16, "heads": 2},
    }
    weights = {}
    for name, tensor in open_clip.CLIP(**config).state_dict().items():
        drawn = np.random.RandomState(zlib.crc32(name.encode())).normal(size=tensor.shape)
        weights[name] = torch.tensor(drawn / 4 + bool(re.search(r"ln_.*weight", name))).float()
    token = safetensors.torch.load_file(VIT / "model.safetensors")["cls_token"]
    weights["visual.class_embedding"] = token.flatten()
    folder.mkdir()
    safetensors.torch.save_file(weights, folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))


def printed(*arguments):
    """Run a command line, and return its stdout."""
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.suppress(SystemExit):
        assert main([str(x) for x in arguments]) == 0
    return out.getvalue()


def predictions(run, images, **options):
    """Return each test image's confidence in each class, with the last task if one is needed."""
    stored = json.loads(Path(run, "results.json").read_text())
    task = stored["tasks"][-1] if stored["scenario"] == "task" else None
    predictor = cl.Predictor(run, task, backbone=str(VIT), allow_imports=["my_method"], **options)
    files = sorted(Path(images).glob("**/test/*/8.ppm"))
    found = predictor.classify(files, top_k=len(predictor.class_names))
    return [{name: round(share, 6) for name, share in x.top} for x in found]


def resolved(name):
    """Return a bundled config's settings by their flags. Overlays are laid over EvoPrompt."""
    base = "adapromptcl/vpt_cifar" if name == "overlays/batch_mask" else "evoprompt_s_cifar"
    is_overlay = name.startswith(("data/", "overlays/", "fast"))
    layers = [f"--config={x}" for x in [base] * is_overlay + [name]]
    return _flat(yaml.safe_load(printed("fit", *layers, "--print_config")))


def _flat(value, key=""):
    if not isinstance(value, dict):
        return {key: value}
    parts = [(key if x == "init_args" else f"{key}.{x}".lstrip("."), y) for x, y in value.items()]
    return {flag: item for name, part in parts for flag, item in _flat(part, name).items()}
