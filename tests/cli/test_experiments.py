"""Every shipped config runs through the installed command, on a tiny ViT."""

from pathlib import Path

import pytest

from cl_lightning.cli.config_files import bundled_configs
from cl_lightning.contract.tiny import write_colours
from tests.helpers import command, results


@pytest.fixture(scope="module")
def twenty_classes(tmp_path_factory):
    return write_colours(tmp_path_factory.mktemp("twenty"), range(20), train_images=2)


@pytest.mark.parametrize("name", bundled_configs())
def test_config_runs(name, vit, twenty_classes):
    is_overlay = name.startswith(("data/", "overlays/"))
    layers = ["evoprompt_s_cifar", name] if is_overlay else [name]
    flags = [f"--config=experiments/{layer}.yaml" for layer in layers]
    if name != "quickstart":
        flags += ["--data.source=folder", f"--data.root={twenty_classes}"]
    flags += [f"--model.backbone={vit}", "--model.epochs=1", "--data.image_size=16"]
    if "hide_" in name and not is_overlay:
        flags += ["--model.callbacks={tii: {epochs: 1, image_epochs: 1}, tap: {epochs: 1}}"]
    done = command("fit", *flags, "--data.num_workers=0", "--trainer.logger=false").ok()
    stored = results(f"runs/{Path(layers[0]).name}-seed1")
    assert stored["finished"]
    assert f"{stored['final_average_accuracy']:.2f}" in done.out
