import csv
import io
import tempfile
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cl_lightning import TaskStreamDataModule, UserError
from cl_lightning.data.sources.manifest import read_manifest
from cl_lightning.data.sources.manifest_columns import ManifestLayout
from cl_lightning.data.streams.building import build_stream, list_source
from tests.helpers import assert_same_run

CLEAN = "path,label,split\nim/a.png,007,train\nim/é.png,NA,train\nim/c.png,007,test\n"
HOT = "filename, 007, NA, set\nim/a.png, 1, 0, train\nim/é.png, 0, 1, train\nim/c.png, 1, 0, test\n"


def read(text, encoding="utf-8", scenario="class", **layout):
    Path("im").mkdir(exist_ok=True)
    for name in "aécdef":
        Path("im", f"{name}.png").touch()
    Path("list.csv").write_bytes(text.encode(encoding))
    return read_manifest(Path("list.csv").absolute(), layout=ManifestLayout(**layout)).catalog(
        scenario
    )


def pairs(samples):
    return [(x.key, x.class_name) for x in samples]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((CLEAN, x) for x in ("utf-8", "utf-8-sig", "utf-16", "cp1252")),
        *((CLEAN.replace("\n", x), "utf-8") for x in ("\r\n", "\r", "\n\n", "\n,,\n", ",\n")),
        *((CLEAN.replace(",", x), "utf-8") for x in (";", "\t", ", ", " ; ")),
        (CLEAN.replace("path,label,split", ' Path ,"LABEL",Split\xa0'), "utf-8"),
        ("Photos, labelled in May; final\n\n" + CLEAN, "utf-8"),
        ('"Best" photos, of a 5" disk\n' + CLEAN, "utf-8"),
        (CLEAN.replace("007", '"007"  ').replace("train", ' "train"\t'), "utf-8"),
        ("sep=;\n" + CLEAN.replace(",", ";"), "utf-8"),
        ("".join(f'1,{x},"a, ""b""\nc"\n' for x in CLEAN.splitlines()), "utf-8"),
        (CLEAN.replace("im/", ".\\im\\"), "utf-8"),
        (unicodedata.normalize("NFD", CLEAN), "utf-8"),
        (CLEAN.replace("train", "Training").replace("test", "VAL"), "utf-8"),
        (CLEAN + CLEAN, "utf-8"),
        (CLEAN.rstrip(), "utf-8"),
        *((CLEAN.replace("split", x), "utf-8") for x in ("subset", "Phase", "Verwendung")),
        (CLEAN.replace("path,label", "File Name,class"), "utf-8"),
        (CLEAN.replace("path,label", "id,breed").replace("im/", "").replace(".png", ""), "utf-8"),
        (CLEAN.replace(".png", ""), "utf-8"),
        (CLEAN.replace("im/", ""), "utf-8"),
        (HOT, "utf-8"),
        (HOT.replace("\n", ",note\n"), "utf-8"),
        (CLEAN + "im/d.png,007,val\n", "utf-8"),
    ],
)
def test_files_as_people_save_them_give_the_result_of_the_clean_one(text, encoding):
    catalog = read(text, encoding)
    assert catalog.classes == ["007", "NA"]
    assert pairs(catalog.train) == [("im/a.png", "007"), ("im/é.png", "NA")]
    assert pairs(catalog.test) == [("im/c.png", "007")]
    assert all(Path(x.image).is_file() for x in catalog.train)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            CLEAN + "\nim/x.png,NA,train\nim/d.png,,test",
            r"(?s)row 6: no file 'im/x.png'.*7: no label",
        ),
        (CLEAN + ",NA,train", "row 5: no path"),
        (CLEAN + "im,NA,train", "row 5: no file 'im'"),
        (CLEAN + "im/d.png,NA", "row 5: no split"),
        (CLEAN + "im/d.png,NA,trian", "row 5: .*Did you mean 'train'"),
        (CLEAN + "im/../im/a.png,007,test", "row 5: im/a.png is in row 2 too, with the split"),
        (CLEAN + "im/a.png,NA,train", "row 2 too, with the label '007' and not 'NA'"),
        (CLEAN + "im/d.png,a, b,train", "row 5: too many cells"),
        (CLEAN + "im/d.png,new,test", "never trains: new"),
        ('path,label,note\nim/a.png,x,"5 inch\nim/c.png,y,\n', "row 2: a quote is never closed"),
        ('path,label,note\nim/a.png,x,"5 inch\nim/c.png,y,"new"\n', "row 2: a quote is never"),
        ('path,label\nim/a.png,x\nim/c.png,"big" cat\n', "row 3: .* text follows it"),
        ('path,label\nim/d.png,x\nim/a.png,"x\nim/c.png,y"\n', "row 3: .* several lines"),
        (CLEAN.replace("train", "test"), "no row whose split is 'train'"),
        (CLEAN.replace("im/", "elsewhere/"), "row 2: no file .* Paths start at"),
        (CLEAN.replace("path,label", "foto,art"), "no header .* It has: foto, art, split"),
        (CLEAN.replace("split", "label"), "two columns called 'label'"),
        (CLEAN.replace("split", "spilt"), "Did you mean 'split'"),
        (HOT + "im/d.png, 1, 1, train", r"row 5: several labels \(007, NA\)"),
        (HOT + "im/d.png, 0, 0, train", "row 5: no label"),
        ("id,breed,colour\na,x,y", "--data.label_column; it has: id, breed, colour"),
        (CLEAN.replace("split", "subset") + "im/d.png,NA,extra", "row 5: the split is 'extra'"),
        ("path,label\n", "lists no images"),
        ("", "no header"),
        ("PK\x03\x04", "Save it as CSV"),
        ("path,label\n" + "x" * 200_000, "row 2: .*field larger"),
    ],
    ids=lambda value: value[-30:],
)
def test_mistakes_are_named_with_their_rows(text, message):
    with pytest.raises(UserError, match=message):
        read(text)


def test_settings_name_the_columns_the_folder_and_the_suffix():
    for name in ("im/a.jpg", "other/a.png"):
        Path(name).parent.mkdir()
        Path(name).touch()
    text = "foto,art,label,is_valid\na,x,1,False\nc,x,2,True\n"
    layout = {"path_column": "Foto", "label_column": "art", "split_column": "is_valid"}
    with pytest.raises(
        UserError, match=r"'a' may be im/a.jpg, im/a.png, other/a.png; --data.image_"
    ):
        read(text, **layout)
    catalog = read(text, **layout, image_folder="im", image_suffix="png")
    assert (pairs(catalog.train), pairs(catalog.test)) == ([("a.png", "x")], [("c.png", "x")])
    with pytest.raises(UserError, match=r"label_column is 'arts'.*Did you mean 'art'"):
        read(text, **layout | {"label_column": "arts"})


def test_labels_in_a_guessed_encoding_are_shown(caplog):
    text = "path,label\nim/a.png,кошка\n"
    assert read(text, "utf-16").classes == ["кошка"]
    Path("list.csv").write_bytes(text.encode("cp1251"))
    data = TaskStreamDataModule(root="list.csv", encoding="CP1251")
    assert list_source(data.settings).classes == ["кошка"]
    assert not caplog.text
    read(text, "cp1251")
    assert "read as windows-1252: êîøêà" in caplog.text
    assert "--data.encoding" in caplog.text
    with pytest.raises(UserError, match="names no encoding"):
        TaskStreamDataModule(root="list.csv", encoding="russian")


def test_a_flood_of_faults_takes_one_screen_and_a_file():
    with pytest.raises(UserError, match="has 5000 faulty") as refusal:
        read(CLEAN + "".join(f"im/{x}.png,NA,train\n" for x in range(5000)))
    *shown, last = str(refusal.value).splitlines()
    assert len(shown) < 20
    assert len(Path(last.partition("listed in ")[2]).read_text().splitlines()) == 5000


def test_a_link_to_a_training_image_is_no_test_image():
    read(CLEAN)
    Path("link.png").symlink_to("im/a.png")
    with pytest.raises(UserError, match=r"link\.png is in row 2 too"):
        read(CLEAN + "link.png,007,test")


@pytest.mark.parametrize(
    ("scenario", "drop", "tasks"),
    [
        ("class", "", {"2": ("b",), "10": ("a", "b")}),
        ("task", "", {"2": ("2/b",), "10": ("10/a", "10/b")}),
        ("domain", "", {"day": ("b",), "dusk": ("a",)}),
        ("domain", "domain", {"2": ("b",), "10": ("a", "b")}),
        ("task", "task", {"day": ("day/b",), "dusk": ("dusk/a",)}),
        ("class", "task", {"task-1": ("a", "b")}),
    ],
)
def test_the_columns_task_and_domain_cut_the_stream(scenario, drop, tasks):
    header = ",".join("note" if x == drop else x for x in ("path", "label", "task", "domain"))
    read(f"{header}\nim/a.png,a,10,dusk\nim/c.png,b,10,day\nim/d.png,b,2,day\n")
    count = 1 if "task-1" in tasks else None
    data = TaskStreamDataModule(root="list.csv", scenario=scenario, num_tasks=count)
    found = [
        (x.task.name, x.task.class_names)
        for x in build_stream(data.settings, 0, decode=False).splits()
    ]
    assert found == list(tasks.items())


def test_test_rows_that_no_task_would_score_are_refused():
    rows = "path,label,split,task\nim/a.png,a,train,x\nim/c.png,a,test,x\nim/d.png,a,test,y\n"
    for scenario, stray in (("class", "a in y"), ("domain", "y")):
        with pytest.raises(UserError, match=f"tests but never trains: {stray}"):
            read(rows, scenario=scenario)


LABELS = st.text("ab07 ,;\t|\"'=é猫", min_size=1, max_size=5).map(str.strip).filter(bool)


@given(
    rows=st.lists(st.tuples(LABELS, st.integers(0, 2)), min_size=1, max_size=25),
    columns=st.sets(st.sampled_from(["split", "task", "domain", "note"])),
    scenario=st.sampled_from(["class", "domain", "task"]),
    delimiter=st.sampled_from(",;\t"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    random=st.randoms(),
)
def test_no_row_is_lost_doubled_relabelled_or_in_both_splits(
    rows, columns, scenario, delimiter, encoding, random
):
    header = random.sample(["path", "label", *sorted(columns)], 2 + len(columns))
    records = []
    for index, (label, part) in enumerate(rows):
        split = random.choice(["train", "test"]) if (label, part) in rows[:index] else "train"
        cells = {"label": label, "split": split, "task": part, "domain": part, "note": label}
        records.append(cells | {"path": f"{index}.png"})
    random.shuffle(records)
    writer = csv.DictWriter(text := io.StringIO(), header, None, "ignore", delimiter=delimiter)
    writer.writeheader()
    writer.writerows(records)
    with tempfile.TemporaryDirectory() as folder:
        for record in records:
            Path(folder, record["path"]).touch()
        (file := Path(folder, "list.csv")).write_bytes(text.getvalue().encode(encoding))
        own = "task" in columns or (scenario != "class" and "domain" in columns)
        count = None if own or scenario == "domain" else random.randint(1, len(dict(rows)))
        task_samples = build_stream(
            TaskStreamDataModule(root=file, scenario=scenario, num_tasks=count).settings,
            0,
            decode=False,
        ).tasks
    train = [x for task in task_samples for x in task.train]
    test = [x for task in task_samples for x in task.evaluation]
    assert sorted(pairs(train + test)) == sorted((x["path"], x["label"]) for x in records)
    held_out = {x["path"] for x in records if x["split"] == "test"}
    if "split" in columns and held_out:
        assert {x.key for x in test} == held_out


def test_a_manifest_trains_as_the_folder_that_it_lists(cli, config, colours):
    Path("data").mkdir()
    rows = ["label;split;path"]
    for split in ("train", "test"):
        Path("data", split).symlink_to(colours / split)
        files = sorted((colours / split).glob("*/*"), reverse=True)
        rows += [f"{x.parent.name};{split};{x.relative_to(colours)}" for x in files]
    Path("data/list.csv").write_text("\n".join(rows))
    cli("fit", "--config", config, "--trainer.default_root_dir=folder").ok()
    cli("fit", "--config", config, "--data.root=data/list.csv").ok()
    assert_same_run("run", "folder")
    cli("fit", "--config", config, "--data.root=lost.csv").refused("lost.csv", "path and label")
