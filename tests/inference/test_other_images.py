"""`test` on labelled images that are not the run's."""

import shutil
from pathlib import Path

import pytest

from cl_lightning.contract.tiny import write_colours
from tests.helpers import results


def scores(cli, root, *flags):
    """Return {set: (images, accuracy)}."""
    out = cli("test", "--ckpt_path=run", f"--data.root={root}", *flags).ok().out
    rows = [line.split() for line in out.partition("\n\n")[0].splitlines()[1:]]
    return {name: (int(size), float(accuracy)) for name, size, accuracy in rows}


def test_all_images_count_unless_some_are_held_out(cli, run):
    other = write_colours(Path("other"), [1, 2, 3], brightness=0.88)
    assert scores(cli, other) == {"task-1": (5, 100), "task-2": (10, 100)}
    assert scores(cli, other / "train") == {"task-1": (9, 100), "task-2": (17, 100)}
    shutil.rmtree(other / "train")
    shutil.copy(other / "test/class02/0.png", other / "test/class01/mislabelled.png")
    assert scores(cli, other)["task-1"] == (6, 83.33)


def test_domains_and_manifests(cli, run):
    for domain in ("day", "dusk"):
        write_colours(Path("domains", domain), [0, 3])
    assert scores(cli, "domains") == {"day": (10, 100), "dusk": (10, 100)}
    rows = [f"domains/day/test/class00/{x}.png,class0{x // 4},test" for x in range(5)]
    Path("few.csv").write_text("\n".join(["path,label,split", *rows]))
    assert scores(cli, "few.csv") == {"task-1": (5, 80)}


def test_the_runs_own_images_keep_their_seeded_split_when_they_move(cli, config, colours):
    cli("fit", "--config", config, "--model=NME", f"--data.root={colours / 'train'}").ok()
    moved = shutil.copytree(colours / "train", "moved")
    assert [x for x, _ in scores(cli, moved).values()] == results()["evaluation_sizes"] == [4] * 3
    assert [x for x, _ in scores(cli, moved, "--data.source=folder").values()] == [4] * 3


def test_a_run_on_a_named_data_set_reads_the_folder_too(cli, config, colours):
    digits = ["--data.source=digits", "--data.root=null", "--data.max_images_per_class=2"]
    cli("fit", "--config", config, "--model=NME", *digits).ok()
    shutil.copytree(colours / "test/class00", "mine/7")
    assert scores(cli, "mine")["task-3"][0] == 5


def test_the_digits_are_not_learned_in_place_of_a_users_photos(cli, config):
    fit = ["fit", "--config", config, "--model=NME", "--data.source=digits"]
    cli(*fit).refused("would not be read", "--data.source folder")


def test_tasks_that_share_class_names(cli, config):
    for domain in ("day", "dusk"):
        write_colours(Path("domains", domain), [0, 3])
    stream = ["--data.root=domains", "--data.scenario=task", "--data.num_tasks=null"]
    cli("fit", "--config", config, "--model=NME", *stream).ok()
    shutil.copytree(write_colours(Path("fresh"), [0, 3], brightness=0.88) / "train", "other/dusk")
    assert scores(cli, "other") == {"dusk": (17, 100)}
    cli("test", "--ckpt_path=run", "--data.root=other/dusk").refused("Several tasks", "class00")


@pytest.mark.parametrize(
    ("broken", "words"),
    [("clas01/0.png", ["clas01", "Did you mean 'class01'"]), ("class00/x.png", ["x.png", "skip"])],
)
def test_mistakes(cli, run, colours, broken, words):
    shutil.copytree(colours / "test/class00", "other/class00")
    Path("other", broken).parent.mkdir(exist_ok=True)
    Path("other", broken).touch()
    cli("test", "--ckpt_path=run", "--data.root=other").refused(*words)
    if "skip" in words:
        assert scores(cli, "other", "--data.skip_unreadable=true") == {"task-1": (5, 100)}
