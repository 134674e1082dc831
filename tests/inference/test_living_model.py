"""`photos`, with deliveries, edits and unknown images."""

import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import cl_lightning as cl
from cl_lightning.contract.tiny import write_colours
from cl_lightning.core.tensors import coloured_images
from tests.helpers import checkpoint, command, files_of, results
from tests.speed_helpers import counted_passes


@pytest.fixture
def deliver(colours):
    """Copy training images, given as {class: numbers}, into class folders."""

    def copy(folder, classes):
        for label, numbers in classes.items():
            (target := Path(folder, f"class0{label}")).mkdir(parents=True, exist_ok=True)
            for number in numbers:
                shutil.copy(colours / f"train/class0{label}/{number}.png", target)
        return folder

    return copy


@pytest.fixture
def fit(cli, vit):
    def run(root, *flags, to="run"):
        tiny = [f"--model.backbone={vit}", "--data.image_size=16", f"--data.root={root}"]
        return cli("fit", "--config=photos", *tiny, f"--trainer.default_root_dir={to}", *flags).ok()

    return run


def extend(root, *flags, old="run", new="new"):
    folders = [f"--ckpt_path={old}", f"--data.root={root}", f"--trainer.default_root_dir={new}"]
    return "extend", *folders, *flags


def edit(*flags, old="run", new="edited"):
    return "edit", f"--ckpt_path={old}", f"--out={new}", *flags


def counts(run):
    return checkpoint(run)["state_dict"]["classifier.counts"].tolist()


def assert_same_model(first, second):
    one, other = cl.Predictor(first), cl.Predictor(second)
    assert one.class_names == other.class_names
    images = coloured_images(20, 16)
    torch.testing.assert_close(
        one.confidences(images), other.confidences(images), atol=1e-3, rtol=0
    )
    assert one.novelty_limit == pytest.approx(other.novelty_limit, rel=1e-3)


ALL, EIGHT = "--data.test_fraction=0", range(8)


def test_two_classes_of_three_photos_need_no_flag(fit, deliver):
    fit(deliver("in", {0: range(3), 3: range(3)}))
    assert (results()["final_average_accuracy"], counts("run")) == (100, [2, 2])
    assert not Path("run/wandb").exists()


@pytest.mark.draws
def test_every_kind_of_delivery_ends_as_all_at_once(cli, fit, deliver):
    fit(deliver("a", {0: range(5), 1: EIGHT}), ALL, to="0")
    assert results("0")["final_average_accuracy"] is None
    for index, part in enumerate([{2: range(3)}, {0: [5]}, {0: [6, 7], 3: EIGHT}]):
        shutil.rmtree("a")
        cli(*extend(deliver("a", part), old=index, new=index + 1)).ok()
    fit(deliver("whole", {0: EIGHT, 1: EIGHT, 2: range(3), 3: EIGHT}), ALL)
    assert counts("3") == [8, 8, 3, 8]
    assert_same_model("3", "run")
    assert results("3")["experiment"] == "photos"
    cli("report", "3", "--out=report").ok()


def test_a_grown_folder_counts_nothing_twice_wherever_it_lies(cli, fit, deliver):
    fit(deliver("in", {0: range(5), 1: range(5)}))
    Path("in").rename("moved")
    Path("moved/class00/0.png").rename("moved/class00/renamed.png")
    done = cli(*extend(deliver("moved", {1: [5, 6, 7], 2: range(5)}))).ok()
    assert "10 image(s) are left out" in done.err
    assert counts("new") == [4, 4 + 2, 4]
    assert results("new")["evaluation_sizes"] == [2, 2]
    assert results("new")["extension"] == {
        "old_classes": {"images": 3, "before": 100, "after": 100},
        "new_classes": {"images": 1, "before": None, "after": 100},
    }
    assert done.out.split()[-10:] == [
        "old",
        "classes",
        "3",
        "100.00",
        "100.00",
        "new",
        "classes",
        "1",
        "-",
        "100.00",
    ]
    assert "finished already" in cli(*extend("moved")).ok().err
    assert cli("test", "--ckpt_path=new").ok().out.count("100.00") == 4

    cli(*extend(deliver("moved", {0: [5]}), old="new", new="newer")).ok()
    assert counts("newer") == [5, 6, 4]
    assert results("newer")["accuracy_matrix"][-1] == [100, 100, None]


def test_the_same_folder_again_changes_nothing(cli, fit, deliver):
    fit(deliver("in", {0: EIGHT, 1: EIGHT}))
    assert "no new image" in cli(*extend("in")).ok().err
    assert_same_model("run", "new")
    assert results("new")["accuracy_matrix"] == results()["accuracy_matrix"]
    assert "finished already" in cli(*extend("in")).ok().err
    assert cli("test", "--ckpt_path=new").ok().out == cli("test", "--ckpt_path=run").ok().out
    cli(*extend(deliver("in", {2: EIGHT}), old="new", new="newer")).ok()
    assert counts("newer") == [6, 6, 6]


def test_a_grown_folders_one_new_class_may_have_sub_folders(cli, fit, deliver):
    fit(deliver("in", {0: EIGHT, 1: EIGHT}), ALL)
    deliver("in/bee", {2: range(3)})
    cli(*extend("in")).ok()
    assert counts("new") == [8, 8, 3]


def test_a_detector_that_missed_a_task_does_not_hinder_an_edit(cli, run):
    cli(*extend(write_colours(Path("more"), [4]), "--trainer.novelty=false")).ok()
    cli(*edit("--rename=class04=class00", old="new")).ok()
    assert cl.Predictor("edited").novelty_limit is None


def test_held_out_photos_that_come_to_train_no_longer_test(cli, fit, deliver):
    fit(deliver("in", {0: EIGHT, 1: EIGHT}))
    assert "have been trained on" in cli(*extend("in", ALL)).ok().err
    assert counts("new") == [8, 8]
    assert results("new")["extension"]["old_classes"]["images"] == 0
    assert results("new")["accuracy_matrix"][-1] == [None, None]


def test_a_photo_that_moved_to_another_class_is_named(cli, fit, deliver):
    fit(deliver("in", {0: EIGHT, 1: EIGHT}), ALL)
    Path("in/class00/3.png").rename("in/class01/moved.png")
    assert "class01/moved.png (was class00)" in cli(*extend("in")).ok().err
    assert counts("new") == [8, 9]


def test_old_classes_are_compared_on_the_photos_that_are_left(cli, fit):
    fit(write_colours(Path("in"), [0, 1]))
    Path("in/test/class00/0.png").unlink()
    other = write_colours(Path("other"), [0], test_seed=5)
    shutil.copytree(other / "test/class00", "more/twin")
    cli(*extend("more", ALL)).ok()
    old = results("new")["extension"]["old_classes"]
    assert (old["images"], old["before"]) == (9, 100)
    assert old["after"] < 100


def test_pixels_that_changed_at_the_same_size_do_not_resume(cli, fit):
    for name, colour in (("a", "red"), ("b", "blue")):
        Path("in", name).mkdir(parents=True)
        Image.new("RGB", (8, 8), colour).save(f"in/{name}/1.bmp")
    fit("in")
    Image.new("RGB", (8, 8), "green").save("in/b/1.bmp")
    cli("fit", "--config=run/config.yaml").refused("changed, such as b/1.bmp")


@pytest.mark.slow
def test_two_ranks_take_a_grown_folder(cli, fit, deliver):
    fit(deliver("in", {0: EIGHT, 1: range(5)}))
    cli(*extend(deliver("in", {1: EIGHT, 2: EIGHT}), new="one")).ok()
    command(*extend("in", "--trainer.devices=2")).ok()
    assert_same_model("new", "one")
    assert results("new")["extension"] == results("one")["extension"]


@pytest.mark.parametrize("method", ["WhitenedNME", "NME"])
def test_an_edit_gives_the_model_of_the_edited_folders(cli, fit, deliver, method):
    fit(
        deliver("in", dict.fromkeys(range(5), EIGHT)),
        ALL,
        f"--model={method}",
        "--data.num_tasks=3",
    )
    before = files_of("run")
    changes = ["--remove=class01", "--rename=class04=class00", "--rename=class03=x=y"]
    assert "3 classes: class00, class02, x=y" in cli(*edit(*changes)).ok().out
    assert files_of("run") == before
    shutil.rmtree("in/class01")
    Path("in/class04").rename("in/class00/more")
    Path("in/class03").rename("in/x=y")
    fit("in", ALL, f"--model={method}", to="anew")
    if method == "NME":  # Its limit is not computed again.
        torch.testing.assert_close(*(checkpoint(x)["state_dict"] for x in ("edited", "anew")))
    else:
        assert_same_model("edited", "anew")
    cli(*edit("--rename=x=y=z", old="edited", new="twice")).ok()
    assert results("twice")["provenance"]["class_order"] == ["class00", "class02", "z"]


def test_an_edited_run_is_tested_reported_and_extended(cli, fit, deliver):
    fit(deliver("in", dict.fromkeys(range(3), EIGHT)))
    cli(*edit("--remove=class00", "--rename=class01=class02", "--rename=class02=class01")).ok()
    assert cl.Predictor("edited").classify("in/class01/0.png").label == "class02"
    assert cli("test", "--ckpt_path=edited").ok().out.split()[5:8] == ["task-1", "4", "100.00"]
    cli("report", "edited").ok()
    assert "100" in cli("analyse", "--ckpt_path=edited", "--out=analysis").ok().out
    cli("fit", "--config=edited/config.yaml").refused("`edit` made")
    cli(*extend("in", old="edited")).ok()
    assert (counts("new"), results("new")["experiment"]) == ([6, 6], "photos")
    assert results("new")["final_average_accuracy"] == 100
    shutil.rmtree("in")
    cli("test", "--ckpt_path=edited").refused("no test images of its own", "--data.root")


def test_any_method_is_renamed_and_others_say_why_not_more(cli, config, colours):
    cli("fit", "--config", config, "--config=overlays/readouts").ok()
    cli(*edit("--remove=class01")).refused("EvoPrompt cannot remove 'class01'", "trained on all")
    cli(*edit("--rename=class01=class00")).refused("EvoPrompt cannot merge 'class01'")
    assert not Path("edited").exists()
    assert cl.edit_run("run", "edited", rename={"class01": "é"})[:2] == ["class00", "é"]
    old, new = (cli("predict", f"--ckpt_path={x}", colours / "test").out for x in ("run", "edited"))
    assert new == old.replace(",class01,", ",é,")
    assert results("edited")["accuracy_matrix"] == results()["accuracy_matrix"]
    assert len(cl.load_readouts("edited")) == 3


def test_a_method_that_reads_the_names_keeps_them(cli, config):
    cli("fit", "--config", config, "--model=tests.custom.Literate").ok()
    cli(*edit("--rename=class01=a", "--import=tests.custom")).refused("reads its classes' names")


def test_ranpac_merges_but_cannot_forget(cli, config, colours):
    flags = ["--model=RanPAC", "--model.projection_size=64", "--model.epochs=1"]
    cli("fit", "--config", config, *flags).ok()
    cli(*edit("--remove=class01")).refused("RanPAC cannot remove", "Gram matrix")
    cli(*edit("--rename=class01=class00")).ok()
    assert cl.Predictor("edited").classify(colours / "test/class01/0.png").label == "class00"
    cli(*extend(write_colours(Path("more"), [1]), old="edited")).ok()


def test_a_readout_that_cannot_follow_is_left_out(cli, fit, colours):
    fit(colours, "--config=overlays/readouts")
    assert "'ridge' is left out" in cli(*edit("--remove=class01")).ok().err
    assert {name: x.classes for name, x in cl.load_readouts("edited").items()} == {"means": 5}


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], ["nothing to edit"]),
        (["--remove=clas01"], ["no class 'clas01'", "Did you mean 'class01'"]),
        (["--rename=class01"], ["OLD=NEW"]),
        (["--rename=class01= "], ["is empty"]),
        (["--rename=class01=a", "--rename=class01=b"], ["two new names"]),
        (["--rename=class01=a", "--remove=class01"], ["both removed and renamed"]),
        ([f"--remove=class0{x}" for x in range(4)], ["all of the model's classes"]),
        (["--remove=class01", "--out=run", "--overwrite"], ["stays as it is"]),
        (["--remove=class01", "--out=other"], ["holds a run", "--overwrite"]),
    ],
)
def test_mistaken_edits_change_nothing(cli, run, flags, words):
    before = files_of(shutil.copytree(run, "other"))
    cli(*edit(*flags)).refused(*words)
    assert files_of("run") == files_of("other") == before
    assert not Path("edited").exists()


@pytest.mark.parametrize("method", ["WhitenedNME", "DualPrompt"])
def test_unknown_images_get_no_label_even_after_an_extension(cli, fit, method):
    fit(write_colours(Path("in"), [0, 1], train_images=30), f"--model={method}")
    cli(*extend(write_colours(Path("more"), [2], train_images=30))).ok()
    others = write_colours(Path("others"), train_images=80) / "train"
    files = [others / f"class0{x}/{y}.png" for x in range(6) for y in range(40, 80)]
    predict = ["predict", "--ckpt_path=new", *files]
    plain, rows = (
        list(csv.reader(io.StringIO(cli(*predict, *x).ok().out))) for x in ([], ["--unknown"])
    )
    assert plain[0] == ["path", "label", "confidence", "novelty"]
    assert all(x[1] for x in plain)
    assert sum(bool(x[1]) for x in rows[1:121]) >= 108
    assert not any(x[1] for x in rows[121:])
    assert [x[2:] for x in rows] == [x[2:] for x in plain]
    last = json.loads(cli(*predict, "--unknown", "--format=jsonl").out.splitlines()[-1])
    assert (last["label"], last["novelty"]) == ("", pytest.approx(float(rows[-1][3]), abs=1e-4))

    model = cl.Predictor("new")
    noise = np.random.default_rng(0).integers(0, 256, (20, 20, 3), np.uint8)
    assert all(x.unknown for x in model.classify([noise, Image.new("RGB", (9, 9), "white")]))
    with counted_passes() as passes:
        from_bytes = model.classify(Path(rows[1][0]).read_bytes())
    assert len(passes) == (1 if method == "WhitenedNME" else 2)
    assert (from_bytes.label, f"{from_bytes.novelty:.4f}") == (plain[1][1], plain[1][3])
    with pytest.raises(cl.UnreadableImage, match="given as bytes"):
        model.classify(b"no image")


@pytest.mark.parametrize("flag", ["--trainer.novelty=false", "--model=FineTuning"])
def test_a_run_without_novelty_says_so(cli, config, colours, flag):
    cli("fit", "--config", config, "--data.num_tasks=1", flag).ok()
    cli(*extend(write_colours(Path("more"), [0], brightness=0.5))).ok()
    predict = ["predict", "--ckpt_path=new", colours / "test/class00/0.png"]
    assert cli(*predict).ok().out.endswith(",\n")
    cli(*predict, "--unknown").refused("no measure of novelty")


@pytest.mark.slow
def test_novelty_is_exported_on_request(cli, run):
    import onnxruntime

    cli("export", "--ckpt_path=run", "--out=model.onnx", "--novelty").ok()
    model, session = cl.Predictor(run), onnxruntime.InferenceSession("model.onnx")
    pixels = model.prepare(grey := Image.new("RGB", (9, 9), "grey"))[None].numpy()
    [[novelty]] = session.run(["novelty"], {"images": pixels})
    assert novelty == pytest.approx(model.classify(grey).novelty, abs=1e-4)
    assert (
        float(session.get_modelmeta().custom_metadata_map["novelty_limit"]) == model.novelty_limit
    )
