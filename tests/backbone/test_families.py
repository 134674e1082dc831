"""ViTs that pool their patches or have rotary positions, and further Transformers layouts."""

import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch
import transformers

import cl_lightning as cl
from cl_lightning.backbone.loading.names import load_backbone
from tests.helpers import checkpoint, results
from tests.shipped import SETTINGS
from tests.speed_helpers import flags_of

TINY = {"img_size": 16, "patch_size": 4, "embed_dim": 32, "num_heads": 2, "depth": 2}
SHAPE = {
    "hidden_size": 32,
    "intermediate_size": 50,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "image_size": 16,
    "patch_size": 4,
}
TEXT = {"hidden_size": 32, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
DINOV3, SIGLIP, EVA = (
    "vit_small_patch16_dinov3",
    "vit_base_patch16_siglip_224",
    "eva02_base_patch14_224",
)


def scrambled(model):
    torch.manual_seed(0)
    for name, parameter in model.named_parameters():
        if parameter.ndim > 1:
            parameter.data.normal_(std=max(parameter[0].numel(), 1) ** -0.5)
        else:
            parameter.data.normal_(0 if "bias" in name else 1, 0.05)
    return model.eval()


def saved_timm_model(architecture, **changes):
    model = scrambled(timm.create_model(architecture, **TINY | changes))
    Path("saved").mkdir()
    safetensors.torch.save_file(model.state_dict(), "saved/model.safetensors")
    config = {"architecture": architecture, "model_args": TINY | changes}
    Path("saved/config.json").write_text(json.dumps(config))
    return model


@pytest.mark.parametrize(
    ("architecture", "changes"),
    [
        (DINOV3, {}),
        (DINOV3, {"global_pool": "token"}),
        ("vit_small_plus_patch16_dinov3_qkvb", {}),
        (EVA, {}),
        ("eva02_tiny_patch14_224", {}),
        ("eva02_base_patch16_clip_224", {}),
        ("vit_pe_core_base_patch16_224", {"attn_pool_num_heads": 2}),
        ("vit_small_patch16_rope_mixed_224", {}),
        (SIGLIP, {}),
        ("vit_base_patch16_gap_224", {}),
        ("vit_base_patch16_224", {"global_pool": "avg"}),
        ("vit_base_patch16_224", {"fc_norm": True}),
    ],
)
@torch.no_grad()
def test_a_timm_model_gives_its_own_feature_at_any_size(architecture, changes):
    model, backbone = saved_timm_model(architecture, **changes), load_backbone("saved")
    for size in (16, 24):
        backbone.set_image_size(size)
        model.set_input_size(img_size=(size, size))
        images = torch.rand(2, 3, size, size)
        tokens = model.forward_features((images - backbone.mean) / backbone.std)
        torch.testing.assert_close(backbone.tokens(images), tokens, atol=2e-5, rtol=0)
        wanted = model.forward_head(tokens, pre_logits=True)
        torch.testing.assert_close(backbone(images), wanted, atol=2e-5, rtol=0)


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("CLIPVisionModel", transformers.CLIPVisionConfig(**SHAPE)),
        ("CLIPModel", transformers.CLIPConfig(vision_config=SHAPE, text_config=TEXT)),
        ("SiglipVisionModel", transformers.SiglipVisionConfig(**SHAPE)),
        ("SiglipModel", transformers.SiglipConfig(vision_config=SHAPE, text_config=TEXT)),
        (
            "ViTMAEForPreTraining",
            transformers.ViTMAEConfig(mask_ratio=0.0, decoder_num_hidden_layers=1, **SHAPE),
        ),
        ("DINOv3ViTModel", transformers.DINOv3ViTConfig(num_register_tokens=4, **SHAPE)),
        (
            "DINOv3ViTModel",
            transformers.DINOv3ViTConfig(use_gated_mlp=True, hidden_act="silu", **SHAPE),
        ),
    ],
)
@torch.no_grad()
def test_a_transformers_model_gives_its_own_feature(kind, config):
    model = scrambled(getattr(transformers, kind)(config))
    model.save_pretrained("saved")
    backbone, images = load_backbone("saved"), torch.rand(2, 3, 16, 16)
    tower = getattr(model, "vision_model", getattr(model, "vit", model))
    outputs = tower((images - backbone.mean) / backbone.std)
    wanted = outputs.get("pooler_output", outputs.last_hidden_state[:, 0])
    torch.testing.assert_close(backbone(images), wanted, atol=2e-5, rtol=0)


@torch.no_grad()
def test_prompt_tokens_have_no_position_and_are_not_pooled():
    saved_timm_model(DINOV3)
    backbone, images, prompts = (
        load_backbone("saved"),
        torch.rand(2, 3, 16, 16),
        torch.randn(1, 3, 32),
    )
    found = backbone(images, cl.InputTokens(prompts))
    assert not torch.allclose(found, backbone(images), atol=1e-3)
    torch.testing.assert_close(backbone(images, cl.InputTokens(prompts.flip(1))), found)
    patches = backbone.tokens(images, cl.InputTokens(prompts))[:, 5:21]
    torch.testing.assert_close(patches.mean(1), found)


def test_the_store_keeps_two_poolings_of_the_same_weights_apart(cli, config):
    def means(pooling, megabytes):
        shutil.rmtree("saved", ignore_errors=True)
        saved_timm_model(DINOV3, global_pool=pooling)
        flags = [*flags_of(cl.NME), "--model.backbone=saved", "--overwrite"]
        cli("fit", "--config", config, *flags, f"--trainer.store_megabytes={megabytes}").ok()
        return checkpoint()["state_dict"]["classifier.means"]

    means("avg", 10)
    assert torch.equal(means("token", 10), means("token", 0))


REFUSED = {
    (cl.HAT, DINOV3): "pools its patches",
    (cl.HAT, SIGLIP): "pools its patches",
    (cl.ESN, SIGLIP): "needs a class token",
}


@pytest.mark.slow
@pytest.mark.parametrize("architecture", [DINOV3, SIGLIP])
@pytest.mark.parametrize("method", SETTINGS, ids=lambda x: x.__name__)
def test_each_method_learns_on_them_or_says_why_not(cli, config, method, architecture):
    saved_timm_model(architecture, depth=5)
    flags = [*flags_of(method), "--model.backbone=saved", "--data.num_tasks=2"]
    if reason := REFUSED.get((method, architecture)):
        cli("fit", "--config", config, *flags).refused(reason)
        assert not Path("run").exists()
    else:
        cli("fit", "--config", config, *flags).ok()
        chance = 100 / (6 if results()["scenario"] == "class" else 3)
        assert results()["final_average_accuracy"] > chance


@pytest.mark.slow
def test_a_rotary_model_is_exported_but_drops_no_patches(cli, config):
    saved_timm_model(EVA)
    fit = ["fit", "--config", config, *flags_of(cl.VPT, blocks=[0]), "--model.backbone=saved"]
    cli(*fit, "--trainer.keep_patches=0.5").refused("keep_patches must be 1")
    cli(*fit).ok()
    cli("export", "--ckpt_path=run", "--out=model.onnx").ok()
    assert Path("model.onnx").exists()
