"""Each publisher's layout, on files written here that hold a ViT-Ti in place of the ViT-B."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import timm
import torch

from cl_lightning import UserError
from cl_lightning.backbone.loading import published
from cl_lightning.backbone.loading.names import load_backbone
from tests import custom

TINY = "vit_tiny_patch16_224"
VIT_B = [k for k, x in published.PUBLISHED.items() if x.architecture == published.ARCHITECTURE]


@pytest.fixture(scope="module")
def weights():
    torch.manual_seed(0)
    shapes = timm.create_model(TINY, num_classes=0).state_dict()
    return {name: torch.randn_like(tensor) for name, tensor in shapes.items()}


@pytest.fixture(autouse=True)
def tiny(monkeypatch):
    for name in VIT_B:
        entry = replace(published.PUBLISHED[name], architecture=TINY)
        monkeypatch.setitem(published.PUBLISHED, name, entry)
    monkeypatch.setenv("TORCH_HOME", "torch-home")


def below(prefix, tensors):
    return {prefix + name: tensor for name, tensor in tensors.items()}


def flax_arrays(weights, heads=3):
    arrays = {
        "cls": weights["cls_token"],
        "embedding/kernel": weights["patch_embed.proj.weight"].permute(2, 3, 1, 0),
        "embedding/bias": weights["patch_embed.proj.bias"],
        "Transformer/posembed_input/pos_embedding": weights["pos_embed"],
        "Transformer/encoder_norm/scale": weights["norm.weight"],
        "Transformer/encoder_norm/bias": weights["norm.bias"],
        "pre_logits/kernel": torch.zeros(192, 192),
        "pre_logits/bias": torch.zeros(192),
        "head/kernel": torch.zeros(192, 7),
        "head/bias": torch.zeros(7),
    }
    for index in range(12):
        own = {
            k.split(".", 2)[2]: x for k, x in weights.items() if k.startswith(f"blocks.{index}.")
        }
        attention = {
            "out/kernel": own["attn.proj.weight"].T.unflatten(0, (heads, -1)),
            "out/bias": own["attn.proj.bias"],
        }
        for part, name in enumerate(("query", "key", "value")):
            kernel, bias = (own[f"attn.qkv.{x}"].chunk(3)[part] for x in ("weight", "bias"))
            attention[f"{name}/kernel"] = kernel.T.unflatten(1, (heads, -1))
            attention[f"{name}/bias"] = bias.unflatten(0, (heads, -1))
        block = below("MultiHeadDotProductAttention_1/", attention)
        for i in (0, 1):
            block[f"LayerNorm_{2 * i}/scale"] = own[f"norm{i + 1}.weight"]
            block[f"LayerNorm_{2 * i}/bias"] = own[f"norm{i + 1}.bias"]
            block[f"MlpBlock_3/Dense_{i}/kernel"] = own[f"mlp.fc{i + 1}.weight"].T
            block[f"MlpBlock_3/Dense_{i}/bias"] = own[f"mlp.fc{i + 1}.bias"]
        arrays |= below(f"Transformer/encoderblock_{index}/", block)
    return {name: array.numpy() for name, array in arrays.items()}


def write(name, weights):
    path = Path(published.PUBLISHED[name].url.rpartition("/")[2]).absolute()
    if name == "sup-21k":
        np.savez(path, **flax_arrays(weights))
        return path
    head, decoy = {"head.mlp.0.weight": torch.zeros(2)}, {"cls_token": torch.zeros(1, 1, 192)}
    content = {
        "ibot-21k": {
            "student": below("module.backbone.", decoy),
            "teacher": below("backbone.", weights) | head,
            "optimizer": {"param_groups": [{"lr": np.float64(1e-6)}]},
            "args": argparse.Namespace(arch="vit_base"),
            "epoch": 80,
        },
        "ibot-1k": {"state_dict": weights | head | {"masked_embed": torch.zeros(1, 192)}},
        "dino-1k": weights,
        "moco-1k": {
            "arch": "vit_base",
            "state_dict": below("module.base_encoder.", weights | head)
            | below("module.momentum_encoder.", decoy)
            | below("module.predictor.", {"0.weight": torch.zeros(2)}),
        },
    }
    torch.save(content[name], path)
    return path


@pytest.mark.parametrize("name", VIT_B)
def test_all_150_tensors_load(name, weights):
    path = write(name, weights)
    backbone = load_backbone(f"{name}:{path.name}")
    assert len(weights) == 150
    torch.testing.assert_close(backbone.vit.state_dict(), weights, atol=0, rtol=0)
    assert backbone.name == f"{name}:{path}"


def test_timm_reads_the_flax_file_as_we_do(weights):
    path, model = write("sup-21k", weights), timm.create_model(TINY, num_classes=0)
    model.load_pretrained(str(path))
    torch.testing.assert_close(
        load_backbone(f"vit_tiny_patch16_224:{path}").vit.state_dict(), model.state_dict()
    )


@pytest.mark.parametrize("name", VIT_B[1:])
def test_a_missing_tensor_is_named(name, weights):
    path = write(name, {key: x for key, x in weights.items() if key != "norm.bias"})
    with pytest.raises(UserError, match=r"missing: norm\.bias$"):
        load_backbone(f"{name}:{path}")


def test_faulty_files_are_refused(weights):
    arrays = flax_arrays(weights)
    del arrays["Transformer/encoderblock_3/MultiHeadDotProductAttention_1/key/bias"]
    np.savez("partial.npz", **arrays)
    Path("cut.npz").write_bytes(Path("partial.npz").read_bytes()[:9999])
    np.savez("objects.npz", cls=np.array([{}]))
    torch.save({"teacher": weights, "hook": custom.CountsBatches()}, "code.pth")
    for name, message in {
        "sup-21k:partial.npz": r"missing: blocks\.3\.attn\.qkv\.bias",
        "sup-21k:cut.npz": "damaged",
        "sup-21k:objects.npz": "allow_pickle",
        "ibot-21k:code.pth": "pickled objects",
        f"ibot-21k:{write('dino-1k', weights)}": "no entry 'teacher'",
        "ibot21k": "Did you mean 'ibot-21k'",
    }.items():
        with pytest.raises(UserError, match=message):
            load_backbone(name)


def test_a_file_is_downloaded_once_or_the_message_says_where_to_put_it(monkeypatch, weights):
    path = write("dino-1k", weights)
    for name, source in {"dino-1k": path, "moco-1k": path.with_name("gone.tar")}.items():
        local = replace(published.PUBLISHED[name], url=source.as_uri())
        monkeypatch.setitem(published.PUBLISHED, name, local)
    first = load_backbone("dino-1k")
    path.unlink()
    assert (load_backbone("dino-1k").weights_hash, first.name) == (first.weights_hash, "dino-1k")
    with pytest.raises(UserError, match=r"torch-home.*\nFetch file:.*gone.tar.*moco-1k:FILE"):
        load_backbone("moco-1k")
