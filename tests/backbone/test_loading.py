import json
import shutil
from pathlib import Path

import huggingface_hub
import pytest
import safetensors.torch
import timm
import torch
import transformers

from cl_lightning import UserError
from cl_lightning.backbone.loading.names import load_backbone

SHAPE = {
    "hidden_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "image_size": 28,
    "patch_size": 7,
}


def features_of(model, backbone, images, **options):
    with torch.no_grad():
        outputs = model.eval()((images - backbone.mean) / backbone.std, **options)
    return outputs.last_hidden_state


def put_in_cache(repository, weights):
    """Lay out a download as huggingface_hub does."""
    folder = Path(
        huggingface_hub.constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}"
    )
    (folder / "refs").mkdir(parents=True)
    (folder / "refs/main").write_text("a" * 40)
    (snapshot := folder / "snapshots" / ("a" * 40)).mkdir(parents=True)
    safetensors.torch.save_file(weights, snapshot / "model.safetensors")


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("ViTModel", transformers.ViTConfig(intermediate_size=50, **SHAPE)),
        ("ViTForImageClassification", transformers.ViTConfig(intermediate_size=96, **SHAPE)),
        ("Dinov2Model", transformers.Dinov2Config(**SHAPE)),
        ("Dinov2Model", transformers.Dinov2Config(use_swiglu_ffn=True, **SHAPE)),
        ("Dinov2WithRegistersModel", transformers.Dinov2WithRegistersConfig(**SHAPE)),
    ],
)
def test_transformers_layouts_give_the_features_of_transformers(kind, config):
    torch.manual_seed(0)
    model = getattr(transformers, kind)(config)
    for parameter in model.parameters():
        parameter.data.normal_(std=0.3)
    model.save_pretrained("saved")
    backbone, images = load_backbone("saved"), torch.rand(2, 3, 28, 28)
    expected = features_of(model.base_model, backbone, images)
    torch.testing.assert_close(backbone.tokens(images), expected, atol=1e-5, rtol=0)


@pytest.mark.network
@pytest.mark.parametrize(
    ("name", "mean"), [("facebook/dinov2-small", 0.485), ("google/vit-base-patch16-224", 0.5)]
)
def test_real_weights_give_the_features_of_transformers(name, mean):
    backbone = load_backbone(name)
    assert backbone.mean.flatten()[0] == pytest.approx(mean)
    size = backbone.image_size
    images = torch.rand(1, 3, size, size, generator=torch.Generator().manual_seed(0))
    expected = features_of(transformers.AutoModel.from_pretrained(name), backbone, images)
    torch.testing.assert_close(backbone(images), expected[:, 0], atol=1e-4, rtol=0)


def test_a_timm_name_loads_its_published_weights_and_all_of_them():
    name = "test_vit.r160_in1k"
    model = timm.create_model(name).eval()
    put_in_cache(f"timm/{name}", model.state_dict())
    backbone, images = load_backbone(name), torch.rand(1, 3, 160, 160)
    expected = model.forward_features((images - 0.5) / 0.5)[:, 0]
    torch.testing.assert_close(backbone(images), expected)

    shutil.rmtree(huggingface_hub.constants.HF_HUB_CACHE)
    put_in_cache(f"timm/{name}", {k: v for k, v in model.state_dict().items() if k != "norm.bias"})
    with pytest.raises(UserError, match=r"(?s)do not fit.*norm\.bias"):
        load_backbone(name)


def test_a_bare_file_is_refused_with_the_name_that_reads_it(tmp_path):
    weights = timm.create_model("vit_tiny_patch16_224").state_dict()
    torch.save({"model": {f"module.{k}": v for k, v in weights.items()}, "epoch": 3}, "w.pth")
    with pytest.raises(UserError, match=f"'vit_tiny_patch16_224:{tmp_path}/w.pth'"):
        load_backbone("w.pth")
    backbone = load_backbone("vit_tiny_patch16_224:w.pth")
    assert backbone.name == f"vit_tiny_patch16_224:{tmp_path}/w.pth"
    assert torch.equal(backbone.vit.blocks[11].mlp.fc2.weight, weights["blocks.11.mlp.fc2.weight"])
    assert load_backbone(backbone.name).weights_hash == backbone.weights_hash


def test_random_weights_come_only_when_asked_and_leave_the_generator_alone():
    torch.manual_seed(1)
    state = torch.get_rng_state()
    first = load_backbone("test_vit:random")
    assert torch.equal(torch.get_rng_state(), state)
    torch.manual_seed(2)
    assert load_backbone("test_vit:random").weights_hash == first.weights_hash


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("facebook/dinov2-small", "not in the cache.*\n.*hf download facebook/dinov2-small"),
        ("test_vit", "not in the cache.*\n.*hf download timm/test_vit"),
        ("vit_small_patch16_36x1_224", "no pretrained weights.*:random"),
        ("dinov2-smal", "Did you mean 'dinov2-small'"),
        ("vit_tiny_patch16_224.augreg_in21", "Did you mean 'vit_tiny_patch16_224.augreg_in21k'"),
        ("resnet18:from-python", "given as a module in Python"),
        ("~/nowhere/weights.pth", "nowhere/weights.pth do not exist"),
        (".", "has no config.json"),
    ],
)
def test_what_cannot_be_loaded_is_explained(name, message):
    with pytest.raises(UserError, match=message):
        load_backbone(name)


def test_all_tensors_that_do_not_fit_are_named(vit):
    folder = Path(shutil.copytree(vit, "broken"))
    weights = safetensors.torch.load_file(vit / "model.safetensors")
    del weights["blocks.0.norm1.bias"]
    weights |= {"blocks.9.extra": torch.zeros(1), "norm.weight": torch.zeros(5)}
    safetensors.torch.save_file(weights, folder / "model.safetensors")
    with pytest.raises(UserError) as error:
        load_backbone("broken")
    assert "missing: blocks.0.norm1.bias" in str(error.value)
    assert "extra: blocks.9.extra" in str(error.value)
    assert "misshapen: norm.weight is [5], not [32]" in str(error.value)


def test_damaged_and_foreign_repositories_are_refused(vit):
    folder = Path(shutil.copytree(vit, "broken"))
    (folder / "model.safetensors").write_bytes((vit / "model.safetensors").read_bytes()[:5000])
    with pytest.raises(UserError, match="truncated"):
        load_backbone("broken")
    (folder / "config.json").write_text(json.dumps({"model_type": "swin"}))
    with pytest.raises(UserError, match="'swin' model, not a stack of plain ViT blocks"):
        load_backbone("broken")
    with pytest.raises(UserError, match="Cannot tell which ViT"):
        load_backbone(str(vit / "model.safetensors"))
