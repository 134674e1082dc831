"""Users' own data through the command: sources of their own, and odd folders."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cl_lightning as cl
from cl_lightning.contract.tiny import write_colours
from tests.forking import on_two_ranks
from tests.helpers import checkpoint, results


def shades(*colours):
    source = {"class_path": "tests.custom.Shades", "init_args": {"colours": colours}}
    return f"--data.source={json.dumps(source)}"


def test_a_source_of_ones_own_fits_resumes_tests_and_extends(cli, config):
    fit = ["fit", "--config", config, "--model=NME", shades("red", "green", "blue")]
    cli(*fit).ok()
    assert results()["evaluation_sizes"] == [1, 1, 1]
    assert "finished already" in cli("fit", "--config=run/config.yaml").ok().err
    cli(*fit, "--data.source.count=5").refused("data.source.count: 4 → 5")
    cli(*fit, "--data.source.cuont=5").refused("Shades has no setting 'cuont'", "'count'")
    cli("test", "--ckpt_path=run").refused("--import tests.custom")
    assert "100.00" in cli("test", "--ckpt_path=run", "--import=tests.custom").ok().out
    cli("extend", "--ckpt_path=run", shades("yellow"), "--trainer.default_root_dir=new").ok()
    assert results("new")["accuracy_matrix"][-1] == [100] * 4
    assert cl.Predictor("new").classify(Image.new("RGB", (9, 9), "yellow")).label == "yellow"


@pytest.mark.parametrize(
    ("listed", "message"),
    [
        (("a.png", "cat"), "gave a tuple, not a LabelledImage"),
        (cl.LabelledImage(np.zeros((4, 4)), "cat"), "row 1: .*uint8.* not float64"),
        (cl.LabelledImage("gone.png", 0), "gone.png: No such file"),
    ],
)
def test_mistakes_in_a_source(listed, message):
    class Mine(cl.ImageSource):
        def images(self, root):
            return [listed]

    with pytest.raises(cl.UserError, match=message):
        cl.TaskStreamDataModule(Mine(), ".", num_tasks=1).setup()


def test_a_read_only_folder_of_mixed_files_trains_and_stays_as_it_is(cli, config):
    names = ["10", "9", "a, b"]
    kinds = ["a.JPG", "b.jpeg", "c.webp", "d.bmp", "deeper/e.tif", "f.png"]
    for name, colour in zip(names, ("red", "green", "blue"), strict=True):
        Path("photos", name, "deeper").mkdir(parents=True)
        for index, kind in enumerate(kinds):
            Image.new("RGB", (9 + 30 * index, 40), colour).save(Path("photos", name, kind))
    Path("photos/9/cut.png").write_bytes(Path("photos/9/f.png").read_bytes()[:50])

    def state():
        return {x: (x.stat().st_mtime_ns, x.stat().st_size) for x in Path().glob("photos/**/*")}

    before = state()
    for path in before:
        path.chmod(0o555)
    flags = ["--model=NME", "--data.root=photos", "--data.num_tasks=2"]
    cli("fit", "--config", config, *flags).refused("cut.png", "--data.skip_unreadable true")
    done = cli("fit", "--config", config, *flags, "--data.skip_unreadable=true").ok()
    assert state() == before
    for path in before:
        path.chmod(0o755)
    assert "task-2: 5 training, 1 test; 1 new: a, b (5)" in done.err
    assert checkpoint()["class_names"] == names
    assert results()["provenance"]["skipped_images"] == 1
    assert results()["final_average_accuracy"] == 100


@pytest.mark.slow
def test_a_task_smaller_than_the_number_of_ranks_has_finite_statistics(config):
    root = write_colours(Path("few"), [0, 2], train_images=1)
    quick = [f"--model.callbacks.{x}.epochs=1" for x in ("tii", "tap")]
    stream = [f"--data.root={root}", "--data.num_tasks=2"]
    on_two_ranks("fit", "--config", config, "--model=HiDePrompt", *quick, *stream).ok()
    assert all(x.isfinite().all() for x in checkpoint()["state_dict"].values())
    assert results()["evaluation_sizes"] == [5, 5]


def test_an_image_above_the_pixel_limit_is_refused_by_its_header(cli, config, colours):
    root = Path(shutil.copytree(colours, "images"))
    (root / "train/class03/vast.ppm").write_bytes(b"P6 10001 10000 255 ")
    cli("fit", "--config", config, "--data.root=images").refused("vast.ppm", "100,000,000 pixels")
