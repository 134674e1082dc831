"""The papers' own weights, downloaded, through the command."""

import pytest
import timm
import torch

import cl_lightning as cl
from tests.helpers import results

pytestmark = pytest.mark.network


@pytest.fixture
def two_colours(colours):
    flags = ["--data.source=folder", f"--data.root={colours}", "--data.max_classes=2"]
    flags += ["--data.max_images_per_class=1", "--data.max_test_images_per_class=1"]
    return [*flags, "--data.num_workers=0", "--trainer={logger: false, default_root_dir: run}"]


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("vit_base_patch16_224.augreg_in21k_ft_in1k", ["evoprompt_cifar", "--model.epochs=1"]),
        ("vit_base_patch16_224.augreg_in21k", ["simplecil_cifar"]),
        *(
            (name, ["nme_cifar", f"--model.backbone={name}"])
            for name in (
                "vit_base_patch16_224.dino",
                "vit_small_patch16_224.augreg_in21k_ft_in1k",
                "vit_tiny_patch16_224.augreg_in21k_ft_in1k",
                "deit_small_patch16_224.fb_in1k",
            )
        ),
    ],
)
def test_a_run_has_the_features_of_timm(cli, two_colours, name, flags):
    cli("fit", "--config", *flags, *two_colours, "--data.num_tasks=1").ok()
    backbone, model = cl.load_method("run").backbone, timm.create_model(name, pretrained=True)
    assert backbone.name == name
    images = torch.rand(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():  # These configs do not normalise.
        wanted = model.eval().forward_features(images)[:, 0]
    torch.testing.assert_close(backbone(images), wanted, atol=1e-3, rtol=0)


def test_meat_learns_on_deit_tiny(cli, two_colours):
    flags = ["--data.max_classes=4", "--data.num_tasks=2", "--data.max_images_per_class=4"]
    flags += ["--model.epochs=3", "--model.warmup_epochs=0", "--model.lr=0.01"]
    flags += ["--data.augmentation={rand_augment: null, erasing: 0, repeats: 1}"]
    cli("fit", "--config=meat_deit_tiny", *two_colours, *flags).ok()
    stored = results()
    assert stored["provenance"]["weights"]["name"] == "deit_tiny_patch16_224.fb_in1k"
    assert (stored["final_average_accuracy"], stored["forgetting"]) == (100, 0)
