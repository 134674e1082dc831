"""CORe50, DomainNet and MEAT's data sets, on small files in the real layouts."""

from pathlib import Path

import pytest
from torchvision import datasets

from cl_lightning import DatasetSpec, TaskStreamDataModule, UserError
from cl_lightning.data.sources.lists import read_lists
from tests import layouts
from tests.helpers import results


def task_samples(source, root="root", **settings):
    data = TaskStreamDataModule(source, root, **settings)
    data.setup()
    return data.stream.tasks


def labelled(samples):
    return [(x.image.name, x.class_name) for x in samples]


@pytest.fixture(scope="module")
def core50(tmp_path_factory):
    return layouts.write_core50(tmp_path_factory.mktemp("core50"))


def test_core50_trains_eight_domains_and_tests_the_other_three(core50):
    found = task_samples("core50", core50, scenario="domain")
    assert [x.domain for x in found] == ["s1", "s2", "s4", "s5", "s6", "s8", "s9", "s11"]
    for task in found:
        assert {x.domain for x in task.train} == {task.domain}
        assert task.evaluation == found[0].evaluation
    assert {x.domain for x in found[0].evaluation} == {"s3", "s7", "s10"}
    assert labelled(found[0].train)[9] == ("C_01_10_000.png", "mobile phone 5")
    assert found[0].class_names[::49] == ("plug adapter 1", "remote control 5")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["evoprompt", "evoprompt_s", "nme", "l2p", "s_iprompts", "esn"])
def test_methods_run_on_core50(cli, vit, core50, name):
    flags = [f"--data.root={core50}", f"--model.backbone={vit}", "--data.image_size=16"]
    flags += ["--model.epochs=1", "--data.num_workers=0", "--data.num_tasks=3"]
    cli("fit", "-c", f"{name}_core50", *flags, "--trainer.logger=false").ok()
    found = results(f"runs/{name}_core50-seed1")
    assert (found["evaluation_sets"], found["evaluation_sizes"]) == (["unseen domains"], [150])
    assert [len(row) for row in found["accuracy_matrix"]] == [1, 1, 1]
    assert found["final_average_accuracy"] == found["accuracy_matrix"][-1][0]
    assert (found["forgetting"], found["backward_transfer"]) == (None, None)
    assert "routing_accuracy" not in found["diagnostics"]


def test_domainnet_is_cut_by_domain_or_by_class():
    layouts.write_domainnet(Path("root/domainnet"))
    by_domain = task_samples("domainnet", scenario="domain")
    assert [x.domain for x in by_domain][::5] == ["clipart", "sketch"]
    assert by_domain[1].class_names == ("zebra", "The_Eiffel_Tower")
    assert [x.key for x in by_domain[1].evaluation][:1] == [
        "infograph/zebra/infograph_001_000001.jpg"
    ]
    by_class = task_samples("domainnet", num_tasks=2)
    assert [(x.class_names, len(x.train)) for x in by_class][:1] == [(("zebra",), 6)]


@pytest.mark.parametrize(
    "content",
    [
        b"a/b c.jpg 10\na/d.jpg 2\n",
        b"\xef\xbb\xbfa\\b c.jpg\t010\r\n\r\n  a/d.jpg  2",
        "a/b c.jpg 10\na/d.jpg 2\n".encode("utf-16"),
    ],
)
def test_lists_are_read_however_they_were_saved(content):
    Path("train.txt").write_bytes(content)
    Path("test.txt").write_text("e.jpg 2\n")
    catalog = read_lists(Path())
    assert catalog.classes == ["2", "10"]
    assert [(x.key, x.class_name) for x in catalog.train] == [("a/b c.jpg", "10"), ("a/d.jpg", "2")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"b.jpg 1\nc.jpg\n", "line 2: expected a path and a class number"),
        (b"b.jpg -1\n", "line 1"),
        (b"\n", "lists no images"),
        (b"a.jpg 1\n", "both list: a.jpg"),
        (b"b.jpg 2\n", "classes that they do not train: 2"),
    ],
)
def test_faulty_lists_are_refused(content, message):
    Path("train.txt").write_text("a.jpg 1\n")
    Path("test.txt").write_bytes(content)
    with pytest.raises(UserError, match=message):
        read_lists(Path())


def test_a_list_that_windows_saved_is_read():
    Path("train.txt").write_text("a.jpg 1\n")
    Path("test.txt").write_text("é.jpg 1\n", encoding="cp1252")
    assert [x.key for x in read_lists(Path()).test] == ["é.jpg"]


def test_cars_and_aircraft_keep_their_labels():
    layouts.write_cars(Path("root"))
    layouts.write_aircraft(Path("root"))
    [cars], [aircraft] = (task_samples(x, num_tasks=1) for x in ("cars", "aircraft"))
    expected = {("00001.jpg", "Ram C/V Cargo Van"), ("00002.jpg", "AM General Hummer SUV 2000")}
    assert set(labelled(cars.train)) == set(labelled(cars.evaluation)) == expected
    assert {x.image.parent.name for x in cars.evaluation} == {"cars_test"}
    assert labelled(aircraft.train) == [("0000001.jpg", "707-320"), ("0000000.jpg", "Cessna 172")]
    assert labelled(aircraft.evaluation)[0] == ("0000003.jpg", "707-320")
    Path("root/stanford_cars/devkit/cars_meta.mat").write_bytes(b"")
    with pytest.raises(UserError, match=r"Stanford Cars in .* is damaged"):
        task_samples("cars")


def test_places365_is_read_in_torchvisions_layout(monkeypatch):
    layouts.write_places365("root")
    with pytest.raises(UserError, match=r"Places365 in .* is damaged"):
        task_samples("places365")
    # torchvision compares the lists with the checksums of the real ones.
    monkeypatch.setattr(datasets.Places365, "_check_integrity", lambda *_: True)
    [places] = task_samples("places365", num_tasks=1)
    assert places.class_names == ("airfield", "bakery/shop")
    assert labelled(places.evaluation)[0] == ("Places365_val_00000001.jpg", "airfield")


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("core50", "vlomonaco.github.io.*o1…o50"),
        ("domainnet", "M3SDA.*DOMAIN_train.txt"),
        ("cars", "github.com.*cars_train_annos.mat"),
        ("aircraft", "fgvc-aircraft-2013b.tar.gz.*variants.txt"),
        ("wikiart", "piggyback.*wikiart/train/CLASS"),
        ("sketches", "piggyback.*sketches/train/CLASS"),
        ("places365", "places2.csail.mit.edu.*train/CLASS"),
        ("imagenet", "val/WORDNET_ID.*image-net.org"),
        ("lists", "train.txt and test.txt"),
    ],
)
def test_a_missing_data_set_says_where_to_fetch_it_and_its_layout(source, words):
    with pytest.raises(UserError, match=f"(?s){words}"):
        task_samples(source)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("order", "first", "last"),
    [(1, "cub", "cifar100"), (2, "cars", "aircraft"), (5, "sketches", "wikiart")],
)
def test_meat_runs_on_its_six_data_sets(cli, vit, order, first, last):
    layouts.write_cars(Path("root"))
    layouts.write_aircraft(Path("root"))
    for name in ("wikiart", "sketches", "cub", "cifar100"):
        layouts.write_class_folders(Path("root", name), "val" if name == "cub" else "test")
    flags = ["--data.root=root", f"--model.backbone={vit}", "--data.image_size=16"]
    flags += ["--model.epochs=1", "--data.num_workers=0", "--trainer.logger=false"]
    cli("fit", "-c", "meat_deit_tiny", "-c", f"overlays/meat_order_{order}", *flags).ok()
    found = results("runs/meat_deit_tiny-seed226")
    assert (found["tasks"][::5], found["evaluation_sizes"]) == ([first, last], [2] * 6)


def test_a_data_set_may_lie_in_class_folders_of_its_own_name():
    layouts.write_class_folders(Path("root/cars"), "val")
    [cars] = task_samples("datasets", datasets=[DatasetSpec("cars", "cars")])
    assert cars.class_names == ("cars/one", "cars/two")
    layouts.write_class_folders(Path("root/wikiart"))
    assert task_samples("wikiart", num_tasks=2) == task_samples(
        "wikiart", "root/wikiart", num_tasks=2
    )
