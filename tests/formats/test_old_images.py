"""What earlier releases have learned is not scored, although they recorded less of it."""

import shutil
from base64 import b64decode, b64encode
from pathlib import Path

import pytest
import torch

from tests.formats import inputs
from tests.helpers import checkpoint, results
from tests.photo_helpers import extend, scores

VIT = f"--model.backbone={inputs.VIT}"
TEST = ["test", "--ckpt_path=run", VIT]


def copy(name):
    shutil.copytree(Path(__file__).parent / name, "run")
    inputs.write_inputs()


def moved_to(run, root):
    """Tell a stored run where its images lie on this machine."""
    stored = checkpoint(run)
    stored["config"]["data"]["root"] = str(Path(root).absolute())
    torch.save(stored, Path(run, "last.ckpt"))


def test_a_run_whose_split_parted_copies_is_scored_without_them(cli):
    copy("d48540c/finished/copies")
    moved_to("run", "copies")
    [stored_size] = results()["evaluation_sizes"]
    [(size, _)] = scores(done := cli(*TEST)).values()
    assert size < stored_size
    assert f"{stored_size - size} image(s) are not scored" in done.err
    again = cli("fit", "--config=run/config.yaml", VIT, "--data.root=copies").ok()
    assert f"{stored_size - size} of this run's held-out images are copies" in again.err

    cli(*extend("more", VIT)).ok()
    assert results("new")["evaluation_sizes"][0] == size
    assert results("new")["accuracy_matrix"][0][0] is None


def test_a_run_that_held_out_only_copies_has_nothing_to_score(cli):
    copy("d48540c/finished/copies")
    moved_to("run", "copies")
    stored = checkpoint()
    for entry in stored["run_state"]["images"]:
        both = b64decode(entry["trained"]) + b64decode(entry["held_out"])
        entry["trained"] = b64encode(both).decode()
    torch.save(stored, "run/last.ckpt")
    cli(*TEST).refused("are copies of its training images")


def test_a_class_that_was_removed_stays_out(cli):
    copy("d48540c/finished/edited")
    [removed] = checkpoint()["run_state"]["edit"]["remove"]
    assert f"'{removed}' is left out" in cli(*extend("photos", VIT)).ok().err
    assert checkpoint("new")["class_names"] == checkpoint()["class_names"]


@pytest.fixture
def unrecorded():
    copy("78421ef/finished/NME")
    moved_to("run", "images")


def test_a_run_without_a_record_gets_one_from_its_unchanged_images(cli, unrecorded):
    shutil.copytree("images/train", "learned")
    cli(*TEST, "--data.root=learned").refused("has learned all 32 image(s)")
    assert "no new image" in cli(*extend("images", VIT)).ok().err


def test_without_a_record_a_folder_that_has_grown_is_refused(cli, unrecorded):
    inputs.write_images("images", [4])
    cli(*extend("images", VIT)).refused("no record", "a folder of their own")
    cli(*TEST, "--data.root=images/train").refused("no record")
    assert "Make sure that" in cli(*extend("more", VIT)).ok().err
