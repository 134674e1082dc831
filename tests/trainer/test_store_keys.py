"""A cached feature is the one that would be computed, whatever a user does to the backbone."""

import json
import os
import shutil
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import torch
from torch import nn

import cl_lightning as cl
from cl_lightning.core import store
from tests.helpers import assert_same_run
from tests.trainer.test_store import DATABASE, FOLDER, IMAGES, change_rows, fit, into  # noqa: F401

WITHOUT_CACHES = "--trainer.cache_megabytes=0"


class Scaled(nn.Module):
    def __init__(self, inner, factor):
        super().__init__()
        self.inner, self.factor = inner, factor

    def forward(self, inputs):
        return self.factor * self.inner(inputs)


def wrap(block, factor):
    block.mlp.act = Scaled(block.mlp.act, factor)


def patch(block, factor):
    block.mlp.act.forward = lambda inputs: factor * nn.functional.gelu(inputs)


def set_a_setting(block, factor):
    block.norm1.eps = 1e-6 + factor


def patch_for_some_images(block, factor):
    """No probe image would show this."""
    block.mlp.act.forward = lambda x: x * (factor if len(x) > 1 else 1)


CHANGES = {x.__name__: x for x in (wrap, patch, set_a_setting, patch_for_some_images)}


class Changed(cl.NME):
    def __init__(self, backbone: str, change: str = "wrap", factor: float = 1.0, epochs: int = 1):
        super().__init__(backbone)
        for block in self.backbone.vit.blocks:
            CHANGES[change](block, factor)


def own_model(name, **arguments):
    return "--model=" + json.dumps({"class_path": f"{__name__}.{name}", "init_args": arguments})


def changed(change, factor):
    return own_model("Changed", change=change, factor=factor)


@pytest.mark.parametrize("change", CHANGES)
def test_changed_layers_neither_take_nor_leave_wrong_features(fit, change):  # noqa: F811
    fit("one", changed(change, 1))
    fit("zero", changed(change, 0))
    fit("zero_alone", changed(change, 0), WITHOUT_CACHES)
    assert_same_run("zero", "zero_alone")
    fit("stock")
    fit("stock_alone", WITHOUT_CACHES)
    assert_same_run("stock", "stock_alone")


def test_a_patched_library_misses(fit, monkeypatch):  # noqa: F811
    fit("stock")
    monkeypatch.setattr(nn.functional, "gelu", lambda inputs, **_: inputs.relu())
    assert fit("patched") == IMAGES


class TwoViews(cl.NME):
    """Changes the backbone between two passes over one batch."""

    def __init__(self, backbone: str, how: str = "setting", epochs: int = 1):
        super().__init__(backbone)
        self.how = how

    def features(self, images):
        norm, first = self.backbone.vit.blocks[0].norm1, self.backbone(images)
        eps, weight = norm.eps, norm.weight.clone()
        if self.how == "setting":
            norm.eps = 1.0
        else:
            norm.weight.mul_(-1)
        second = self.backbone(images)
        norm.eps = eps
        if self.how == "weight":
            norm.weight.copy_(weight)
        assert not torch.equal(first, second)
        return first + second


@pytest.mark.parametrize("how", ["setting", "weight"])
def test_a_change_within_a_pass_is_seen(fit, how):  # noqa: F811
    fit("views", own_model("TwoViews", how=how))
    fit("stock")
    fit("stock_alone", WITHOUT_CACHES)
    assert_same_run("stock", "stock_alone")


class WritesData(cl.NME):
    """Changes a weight behind autograd's back, and restores it after each batch."""

    def features(self, images):
        self.backbone(self.backbone.select(images, torch.arange(len(images)) == 0))  # Probes.
        weight = self.backbone.vit.blocks[0].mlp.fc1.weight.data
        weight.neg_()
        features = self.backbone(images)
        weight.neg_()
        return features


def test_a_write_to_data_within_a_pass_does_not_reach_the_store(fit):  # noqa: F811
    fit("writes", own_model("WritesData"))
    fit("after")
    fit("alone", WITHOUT_CACHES)
    assert_same_run("after", "alone")


@pytest.mark.slow
def test_an_upgrade_that_changes_no_feature_keeps_the_store(fit, config):  # noqa: F811
    fit("first")
    upgraded = Path(shutil.copytree(Path(cl.__file__).parent, "upgraded/cl_lightning"))
    with (upgraded / "backbone/block.py").open("a") as source:
        source.write("\nUNUSED = 1\n")
    command = ["-m", "cl_lightning", "fit", "--config", config, "--model=NME", into("second")]
    environment = os.environ | {"PYTHONPATH": str(upgraded.parent.absolute())}
    done = subprocess.run(
        [sys.executable, *command], env=environment, capture_output=True, text=True, check=True
    )
    assert f"0 computed, {IMAGES} from the store" in done.stderr


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_only_its_owner_can_read_the_store(fit):  # noqa: F811
    fit("run")
    assert mode(FOLDER) == 0o700
    assert {mode(file) for file in FOLDER.iterdir()} == {0o600}


def test_a_store_of_another_layout_is_emptied_and_made_private(fit):  # noqa: F811
    FOLDER.mkdir(parents=True)
    with closing(sqlite3.connect(DATABASE)) as database, database:
        database.execute("CREATE TABLE Settings (key, value)")
        database.execute("INSERT INTO Settings VALUES ('eviction_policy', 'a private feature')")
    assert (fit("first"), fit("second")) == (IMAGES, 0)
    assert b"a private feature" not in DATABASE.read_bytes()
    assert (mode(FOLDER), mode(DATABASE)) == (0o700, 0o600)


def test_a_store_without_its_table_is_replaced(fit):  # noqa: F811
    fit("first")
    change_rows("DROP TABLE entries")
    assert (fit("second"), fit("third"), fit("fourth")) == (IMAGES, IMAGES, 0)


def test_a_locked_store_is_given_up(fit, monkeypatch):  # noqa: F811
    monkeypatch.setattr(store, "_PATIENCE_SECONDS", 0)
    fit("first")
    with closing(sqlite3.connect(DATABASE, isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert fit("second") == IMAGES
    assert fit.last.err.count("database is locked") == 1
    assert fit("third") == 0


def stored_features():
    with closing(sqlite3.connect(DATABASE)) as database:
        return {value for [value] in database.execute("SELECT value FROM entries")}


def test_the_features_of_a_run_can_be_erased_after_its_images_are_gone(cli, fit, colours):  # noqa: F811
    shutil.copytree(colours, "images")
    fit("all")
    some = fit("some", "--data.root=images", "--data.max_classes=3", "--data.image_size=20")
    shutil.rmtree("images")
    before = stored_features()
    # The other run's features of the same files go too.
    assert f"Erased {2 * some} feature(s)" in cli("cache", "--drop", "some").ok().out
    erased, content = before - stored_features(), b"".join(x.read_bytes() for x in FOLDER.iterdir())
    assert len(erased) == 2 * some
    assert not any(feature in content for feature in erased)
    assert fit("again") == some
    cli("cache", "--drop", "nowhere").refused("nowhere")


def test_removing_a_class_erases_its_features(cli, fit, colours):  # noqa: F811
    fit("run")
    cli("edit", "--ckpt_path=run", "--remove=class02", "--out=edited").ok()
    assert fit("again") == len(list(colours.glob("*/class02/*")))
