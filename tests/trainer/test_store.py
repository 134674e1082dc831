"""The feature store: a hit gives the bits of a miss, and any fault is only a miss."""

import os
import pickle
import re
import resource
import shutil
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import safetensors.torch
import torch
from PIL import Image

import cl_lightning as cl
from cl_lightning.backbone.execution import Execution
from cl_lightning.backbone.loading.names import load_backbone
from cl_lightning.core.keyed_images import KeyedImages
from cl_lightning.core.store import Store, count_entries
from tests.forking import Forked, forked, on_two_ranks
from tests.helpers import assert_same_run, mostly_slow
from tests.speed_helpers import PLAIN, counted_passes, flags_of, queries

IMAGES, TEST = 81, 30
FOLDER = Path(".cache/features")
DATABASE = FOLDER / "cache.db"


@pytest.fixture
def fit(cli, config):
    """Run NME into a folder, and return how many images passed the backbone."""

    def run(folder, *flags):
        with counted_passes() as passes:
            run.last = cli("fit", "--config", config, "--model=NME", into(folder), *flags).ok()
        return queries(passes)

    return run


def into(folder):
    return f"--trainer.default_root_dir={folder}"


def change_rows(statement, *values):
    with closing(sqlite3.connect(DATABASE)) as database, database:
        database.execute(statement, values)


def test_another_seed_and_batch_compute_nothing_and_give_the_bits_of_an_empty_store(cli, fit):
    other = ["--seed_everything=2", "--data.batch_size=5", "--data.class_order_seed=3"]
    assert fit("first") == IMAGES
    assert fit("second", *other) == 0
    assert f"0 computed, {IMAGES} from the store" in fit.last.err
    assert re.search(f"Features: {IMAGES} ", cli("cache").ok().out)
    cli("cache", "--clear").ok()
    assert fit("empty", *other) == IMAGES
    assert_same_run("second", "empty")
    assert fit("off", *other, "--trainer.store_megabytes=0") == IMAGES
    assert_same_run("second", "off")


def test_other_methods_share_the_features(fit):
    fit("first")
    assert fit("ranpac", *flags_of(cl.RanPAC, adapt=False)) == 0
    assert fit("dualprompt", *flags_of(cl.DualPrompt), PLAIN) == 0


def test_one_pixel_misses(fit, colours):
    shutil.copytree(colours, "images")
    fit("first", "--data.root=images")
    with Image.open(file := "images/train/class02/1.png") as image:
        image.putpixel((3, 3), tuple(x ^ 8 for x in image.getpixel((3, 3))))
        image.save(file)
    assert fit("second", "--data.root=images") == 1


@pytest.mark.parametrize(
    "flags",
    mostly_slow(
        [
            "--data.crop_fraction=0.8",
            "--data.image_size=20",
            "--data.mean=[0.1,0.1,0.1] --data.std=[1,1,1]",
            "--model.backbone=changed",
        ],
        "--data.crop_fraction=0.8",
        "--model.backbone=changed",
    ),
)
def test_another_transform_or_one_weight_misses(fit, vit, flags):
    file = Path(shutil.copytree(vit, "changed"), "model.safetensors")
    weights = safetensors.torch.load(file.read_bytes())
    weights["blocks.1.mlp.fc1.weight"][0, 0] += 1e-3
    safetensors.torch.save_file(weights, file)
    fit("first")
    assert fit("second", *flags.split()) == IMAGES


def test_another_precision_misses(fit):
    fit("first")
    assert fit("second", "--trainer.precision=bf16-mixed") == TEST


def test_a_damaged_entry_is_computed_again_and_none_is_unpickled(fit):
    class Planted:
        def __reduce__(self):
            return os.mkdir, ("planted",)

    fit("first")
    change_rows("UPDATE entries SET value = zeroblob(length(value)) WHERE rowid = 1")
    change_rows(
        "UPDATE entries SET value = (SELECT value FROM entries WHERE rowid = 9) WHERE rowid = 2"
    )
    change_rows("UPDATE entries SET value = ? WHERE rowid = 3", pickle.dumps(Planted()))
    assert fit("second") == 3
    assert not Path("planted").exists()
    assert_same_run("first", "second")


@pytest.mark.slow
def test_a_damaged_database_is_replaced_and_files_beside_it_stay(cli, fit):
    fit("first")
    DATABASE.write_bytes(b"no database" * 1000)
    (mine := FOLDER / "mine.txt").touch()
    assert "unreadable" in cli("cache").ok().out
    assert fit("second") == IMAGES
    assert "costs only time" in fit.last.err
    assert_same_run("first", "second")
    assert (fit("third"), fit("fourth")) == (IMAGES, 0)
    cli("cache", "--clear").ok()
    assert list(FOLDER.iterdir()) == [mine]


def test_a_folder_that_cannot_be_written_costs_only_time(fit, config, monkeypatch):
    fit("first")
    monkeypatch.setenv("CL_LIGHTNING_CACHE", str(config / "below_a_file"))
    assert fit("second") == IMAGES
    assert fit.last.err.count("keeps no more features") == 1
    assert_same_run("first", "second")


def fill_the_disk():
    store, key = Store(FOLDER, 2**30), lambda number: b"%d" % number
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
    for number in range(100):
        store.write({key(number): key(number) * 2000})
    found = store.read([key(x) for x in range(100)])
    assert 0 < len(found) < 100
    assert all(value == name * 2000 for name, value in found.items())


def test_after_a_full_disk_what_is_there_can_be_read():
    assert "costs only time" in Forked(function=fill_the_disk).finish().ok().err


def test_the_oldest_entries_go_at_the_limit():
    store, keys = Store(FOLDER, 2**20), [b"%d" % x for x in range(1000)]
    for start in range(0, 1000, 50):
        store.write(dict.fromkeys(keys[start : start + 50], bytes(3072)))
    assert 0.5 * 2**20 < DATABASE.stat().st_size < 1.1 * 2**20
    assert list(store.read(keys)) == keys[-count_entries(FOLDER) :]


def die_within_a_write():
    from cl_lightning.cli.main import run

    connect, rows = sqlite3.connect, []

    def die_at_the_20th_row(statement):
        rows.extend([statement] * statement.startswith("INSERT"))
        if len(rows) == 20:
            os.kill(os.getpid(), signal.SIGKILL)

    def watched(*arguments, **options):
        database = connect(*arguments, **options)
        database.set_trace_callback(die_at_the_20th_row)
        return database

    sqlite3.connect = watched
    run()


@pytest.mark.slow
def test_a_kill_within_a_write_loses_that_batch_alone(fit, config):
    flags = ["fit", "--config", config, "--model=NME", into("killed")]
    assert Forked(*flags, function=die_within_a_write).finish().status == -9
    assert IMAGES - 20 < fit("other") <= IMAGES - 20 + 8
    forked(*flags).ok()
    fit("empty", "--trainer.store_megabytes=0")
    assert_same_run("killed", "empty")


@pytest.mark.slow
def test_ranks_and_simultaneous_runs_fill_one_store(fit, config):
    flags = ["fit", "--config", config, "--model=NME"]
    runs = [Forked(*flags, into(x), f"--data.class_order_seed={x}") for x in (1, 2)]
    ends = [on_two_ranks(*flags, into("ranks")), *(x.finish() for x in runs)]
    assert not any("keeps no more" in x.ok().err for x in ends)
    assert fit("after") == 0
    fit("empty", "--trainer.store_megabytes=0")
    assert_same_run("after", "empty")


@pytest.mark.parametrize("threads", [1, 3])
def test_a_features_bits_depend_on_neither_its_batch_nor_the_threads(threads):
    backbone, execution = load_backbone("vit_tiny_patch16_224:random"), Execution()
    backbone.set_image_size(48)
    images = torch.rand(11, 3, 48, 48)

    def features(rows):
        with execution.running(backbone):
            execution.begin_pass(backbone)
            return backbone.raw_class_token(KeyedImages.wrap(images[rows], [*map(str, rows)]))

    alone = torch.cat([features([x]) for x in range(11)])
    torch.set_num_threads(threads)
    try:
        assert torch.equal(features([*range(10, -1, -1)]).flip(0), alone)
        assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(1)


@pytest.mark.parametrize(
    ("flags", "filled"),
    [
        (["--model=NME"], IMAGES),
        (flags_of(cl.DualPrompt), IMAGES),
        ([*flags_of(cl.DualPrompt), "--trainer.novelty=false"], TEST),
        ([*flags_of(cl.DualPrompt), "--config=fast"], IMAGES),
        (flags_of(cl.MEAT), 0),
        (["--model=NME", "--trainer.store_megabytes=0"], 0),
    ],
)
@pytest.mark.slow
def test_prepare_computes_what_fit_would(cli, config, flags, filled):
    cli("prepare", "--config", config, *flags).ok()
    assert count_entries(FOLDER) == filled
    if filled:
        assert " 0 computed, " in cli("fit", "--config", config, *flags).ok().err
