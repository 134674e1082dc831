"""Every shipped config runs through the command line, on a tiny ViT."""

from pathlib import Path

import pytest

from cl_lightning.config.files import bundled_configs, read_layers
from cl_lightning.contract.tiny import write_colours
from tests.clip_helpers import write_tiny_clip
from tests.helpers import command, results


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Class folders, by their number of classes."""
    return {
        count: write_colours(tmp_path_factory.mktemp("classes"), range(count), train_images=2)
        for count in (6, 20)
    }


@pytest.mark.parametrize("name", bundled_configs())
def test_config_runs(name, cli, vit, folders):
    is_overlay = name.startswith(("data/", "overlays/", "fast"))
    layers = ["evoprompt_s_cifar", name] if is_overlay else [name]
    flags = [f"--config=experiments/{layer}.yaml" for layer in layers]
    if name != "quickstart":
        # Streams of classes stop at three tasks, but for the longest. The folders are one domain.
        own = read_layers(bundled_configs()[name])
        domains = any(x.get("data", {}).get("scenario") == "domain" for x in own)
        whole = name.endswith("tasks_20")
        flags += ["--data.source=folder", f"--data.root={folders[20 if whole else 6]}"]
        flags += [] if whole or domains else ["--data.num_tasks=3"]
        flags += ["--data.max_test_images_per_class=1", "--trainer.evaluate_every_n_tasks=20"]
    flags += [f"--model.backbone={vit}", "--model.epochs=1", "--data.image_size=16"]
    if "best" in name:
        flags += ["--model.callbacks={tii: {epochs: 1, image_epochs: 1}}"]
    if "hide_" in name and not is_overlay:
        flags += ["--model.callbacks={tii: {epochs: 1, image_epochs: 1}, tap: {epochs: 1}}"]
    if Path(name).name.startswith(("adapromptcl", "no_refine", "avg_merge")) and not is_overlay:
        flags += ["--model.warmup_epochs=1"]
    if "s_liprompts" in name:
        write_tiny_clip(Path("clip"), vit)
        flags += ["--model.clip=clip"]
    if "a100" in name:
        flags += ["--trainer={accelerator: cpu, devices: 1, num_nodes: 1, compile: false}"]
    if "ranpac" in name:
        flags += ["--model.projection_size=64"]
    # Starting a process takes longer than a run, so the others call the command's `main`.
    run = command if name == "quickstart" else cli
    done = run("fit", *flags, "--data.num_workers=0", "--trainer.logger=false").ok()
    [folder] = Path("runs").glob(f"{Path(layers[0]).name}-seed*")
    stored = results(folder)
    assert stored["finished"]
    assert f"{stored['final_average_accuracy']:.2f}" in done.out
