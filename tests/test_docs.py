"""The code in the docs runs as printed."""

import doctest
import importlib
import os
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path
from unittest import mock

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient
from PIL import Image

import cl_lightning as cl
from cl_lightning.cli.commands import COMMANDS
from cl_lightning.config.fit_config import section_parser
from cl_lightning.contract.tiny import write_colours
from cl_lightning.data.streams.building import build_stream
from tests.custom import fault
from tests.data.test_colour_profiles import RED, SWAPPED
from tests.data.test_colour_profiles import write as write_with_profile
from tests.forking import forked
from tests.helpers import COMMAND, ROOT, checkpoint, command, logged, results
from tests.odd_images import write_odd_images

NOTEBOOK = ROOT / "docs/notebook.ipynb"
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md")), NOTEBOOK]
WITH_EXAMPLES = [
    ".".join(file.relative_to(ROOT).with_suffix("").parts)
    for file in sorted((ROOT / "cl_lightning").rglob("*.py"))
    if ">>> " in file.read_text()
]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


@pytest.fixture
def guide():
    """Write the files of the guide."""
    method, contract = blocks("writing-a-method.md", "python")
    readout, callback = blocks("extending.md", "python")
    Path("my_method.py").write_text(f"{method}\n\n{readout}\n\n{callback}")
    Path("test_my_method.py").write_text(contract)
    for name, text in zip(("mine", "study"), blocks("writing-a-method.md", "yaml"), strict=True):
        Path(f"{name}.yaml").write_text(text)
    optimizer = "{class_path: torch.optim.AdamW, init_args: {betas: [0.9, 0.99]}}"
    recipe = f"{{optimizer: {optimizer}, weight_decay: 0.05, schedule: cosine}}"
    Path("adamw.yaml").write_text(f"model: {{recipe: {recipe}}}")


def shell(block, *flags):
    """Run a block of a page. Each `cl-lightning` gets further flags, which make it small."""
    small = f'cl-lightning() {{ command cl-lightning "$@" {shlex.join(flags)}; }}'
    path = {"PATH": f"{Path(COMMAND).parent}{os.pathsep}{os.environ['PATH']}"}
    return command(f"{small}\n{block}", program=["bash", "-ec"], env=path).ok()


def in_this_process(cli, block, *flags):
    """Do as `shell` does, so that the fixture `started` can fork a study's runs."""
    for line in block.splitlines():
        program, *words = shlex.split(line)
        assert program == "cl-lightning"
        done = cli(*words, *flags).ok()
    return done


def test_the_guides_method_optimiser_readout_and_callback_train_together(guide, vit, colours):
    flags = [f"--model.backbone={vit}", f"--data.root={colours}", "--data.image_size=16"]
    flags += ["--data.num_tasks=3", "--model.callbacks.norms=my_method.EqualNorms"]
    flags += ["--trainer.readouts.medians=my_method.Medians", "--trainer.logger=false"]
    stopped = forked("fit", "-c", "mine.yaml", "-c", "adamw.yaml", *flags, fault(3, "nan"))
    stopped.refused("nan", status=1)
    run = "runs/mine-seed1"
    [group, _] = checkpoint(run)["training_state"]["optimizer"]["param_groups"]
    assert (group["decoupled_weight_decay"], group["weight_decay"]) == (True, 0.05)
    assert list(group["betas"]) == [0.9, 0.99]
    forked("fit", "-c", "mine.yaml", "-c", "adamw.yaml", *flags).ok()
    assert [x[2] for x in logged("train/lr/head", run)[:2]] == pytest.approx([3e-3, 1.5e-3])
    assert results(run)["method"] == "my_method.PlainLoRA"
    assert checkpoint(run)["state_dict"]["update.b_q"].any()
    assert results(run)["readouts"]["medians"]["final_average_accuracy"] > 90
    own = [f"--ckpt_path={run}", "--import=my_method"]
    assert len(forked("predict", *own, colours / "test").ok().out.splitlines()) == 31


@pytest.mark.slow
def test_the_path_from_one_file_to_a_table(guide, vit):
    small = [f"--model.backbone={vit}", "--data.image_size=16", "--data.max_images_per_class=5"]
    small += ["--data.max_test_images_per_class=2", "--trainer.logger=false"]
    _, tested, study = (shell(x, *small) for x in blocks("writing-a-method.md", "bash"))
    assert results("runs/mine-seed1")["finished"]
    assert "13 passed" in tested.out, tested.out
    assert re.search(r"(?s)\| Mine .*±.*\| NME", study.out), study.out
    assert Path("table/curves.png").exists()


@pytest.mark.slow
def test_the_path_to_a_papers_table(vit, cli, started):
    write_colours(Path("cifar"), range(10), train_images=2)
    small = [f"--model.backbone={vit}", "--data.source=folder", "--data.root=cifar"]
    small += ["--data.image_size=16", "--model.epochs=1", "--data.num_workers=0"]
    small += ["--trainer.logger=false", "--trainer.evaluate_every_n_tasks=10"]
    laptop, means, gpu, table, cluster = blocks("reproduce.md", "bash")
    shell(laptop, *small, "--data.max_classes=10", "--model.first_task_epochs=1")
    assert Path("runs/evoprompt_laptop-seed1/accuracy_matrix.png").exists()
    in_this_process(cli, means, *small, "--data.max_classes=10")
    assert results("runs/means-seed1")["method"] == "cl_lightning.NME"
    on_a_cpu = [
        "--trainer.accelerator=cpu",
        "--trainer.compile=false",
        "--trainer.precision=32-true",
    ]
    shell(gpu, *small, *on_a_cpu, "--data.num_tasks=2")
    assert results("runs/evoprompt_cifar-seed1")["finished"]
    in_this_process(cli, table, *small)
    assert re.search(r"(?s)EvoPrompt.*pm.*87\.97", Path("table/table.tex").read_text())
    # tests/faults gives such a study to a real SLURM.
    planned = in_this_process(cli, f"{cluster.strip()} --dry_run", *small)
    assert "30 runs, of which 24 are still to do" in planned.out


@pytest.mark.slow
def test_the_site_has_an_entry_for_every_name_command_and_setting():
    build = [
        "-m",
        "mkdocs",
        "build",
        "--strict",
        "-f",
        ROOT / "mkdocs.yml",
        "-d",
        Path.cwd() / "site",
    ]
    command(*build, program=[sys.executable]).ok()
    text = "".join(x.read_text() for x in Path("site/reference").glob("*.html"))
    headings = set(re.findall(r'<h[23] id="(?:[\w.]*\.)?(\w+)"', text))
    assert {*cl.__all__, *COMMANDS} <= headings
    settings = Path("site/reference/settings.html").read_text()
    for key in section_parser(["data"]).get_defaults().keys():  # noqa: SIM118
        assert f"<code>{key}</code>" in settings
    parts = Path("site/reference/parts.html").read_text()
    assert "Method.default_recipe" in parts and "Method.begin_task" not in parts
    assert "PlainLoRA" in Path("site/notebook.html").read_text()


def test_the_recipe_of_the_manual_changes_an_alignment(cli, config):
    Path("recipe.yaml").write_text(blocks("recipes-and-readouts.md", "yaml")[0])
    flags = ["--config=overlays/alignment", "--config=recipe.yaml", "--data.num_tasks=2"]
    cli("fit", "--config", config, "--model=LinearProbe", *flags).ok()
    assert logged("align/lr/all")[0][2] == 0.01


@pytest.mark.slow
def test_the_python_examples_run_in_a_notebook(vit):
    [example] = blocks("using-a-run.md", "python")
    example = example.replace("facebook/dinov2-small", str(vit)).replace("size=56", "size=16")
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(example))
    smaller = {
        "size=64": "size=16",
        "epochs=3": "epochs=1",
        '"resnet18", pretrained=True': '"test_resnet"',
        '"vit_tiny_patch16_224", pretrained=True': '"test_vit", img_size=16, patch_size=4, depth=2',
    }
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    for cell in cells:
        for text, replacement in smaller.items():
            cell.source = cell.source.replace(text, replacement)
    os.environ |= {"IPYTHONDIR": "ipython", "JUPYTER_RUNTIME_DIR": "jupyter"}
    NotebookClient(notebook, kernel_name="python3", timeout=600).execute()

    def printed(cell, stream="stdout"):
        assert {output.output_type for output in cell.outputs} == {"stream"}
        return "".join(output.text for output in cell.outputs if output.name == stream)

    _, shipped, own, table, loaded, digits = cells
    assert "average accuracy" in printed(shipped, "stderr")
    assert "\x1b" not in printed(shipped, "stderr")
    for name, cell in {"nme": shipped, "evoprompt": shipped, "plain_lora": own}.items():
        accuracy = results(f"runs/{name}")["final_average_accuracy"]
        assert f"{name}: {accuracy:.1f}%" in printed(cell)
        assert f"| {name} | 1 | {accuracy:.2f} |" in printed(table)
    assert checkpoint("runs/plain_lora")["state_dict"]["update.b_q"].any()
    assert printed(loaded).startswith(str(list("0123456789")))
    assert results("runs/nme_resnet")["final_average_accuracy"] > 40
    accuracy, label = printed(digits).splitlines()
    assert float(accuracy) == results("runs/digits")["final_average_accuracy"]
    assert label in list("0123456789")


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_the_examples_in_docstrings_run(module):
    failed, attempted = doctest.testmod(importlib.import_module(module))
    assert attempted and not failed


@pytest.mark.slow
def test_the_tutorial_runs_from_photos_to_an_exported_model(cli, vit, colours):
    places = ["photos/dog", "photos/giraffe", "photos/horse", "photos/guitar", "more/elefant"]
    for label, place in enumerate(places):
        shutil.copytree(colours / f"train/class0{label}", place)
        shutil.copytree(colours / f"test/class0{label}", f"checked/{Path(place).name}")
    shutil.copytree("checked/horse", "more/horse")
    Path("photos/horse/7.png").rename("photos/dog/stray.jpg")
    Path("photos/dog/7.png").rename("photos/dog/private.jpg")
    shutil.copytree("photos/horse", "inbox")
    Image.open("more/elefant/0.png").resize((41, 30)).save("inbox/visitor.jpg", quality=95)
    tiny = f"--config photos --model.backbone {vit} --data.image_size 16"
    for index, block in enumerate(blocks("tutorial.md", "bash")):
        shell(block.replace("--config photos", tiny))
        if index == 2:
            shutil.rmtree("photos")
    assert "dog/stray.jpg,task-1,dog,horse," in Path("analysis/images.csv").read_text()
    kept = cl.load_method("runs/animals-4").kept_images
    assert "dog/private.jpg" not in kept.keys and kept.labels[kept.keys.index("dog/stray.jpg")] == 2
    assert Path("analysis/class_confusion.png").exists()
    assert Path("labels.csv").read_text().count(",horse,") >= 7
    assert "visitor.jpg,,," in Path("labels.csv").read_text()

    assert b"stray.jpg" not in Path("animals.onnx").read_bytes()

    [loaded], [exported, _] = blocks("tutorial.md", "python"), blocks("export.md", "python")
    exec(f"{loaded}\n{exported}", names := {})
    answer = names["answer"]
    assert names["model"].class_names == ["dog", "giraffe", "horse", "elephant"]
    assert answer.label == names["labels"][0] == "elephant"
    assert names["confidences"].max() == pytest.approx(answer.confidence, abs=1e-3)
    [[novelty]] = names["session"].run(["novelty"], {"images": names["images"]})
    assert novelty == pytest.approx(answer.novelty, abs=1e-4)
    assert (novelty > float(names["facts"]["novelty_limit"])) == answer.unknown

    # The page on using a run goes on with these runs.
    predicted, tested, *_ = [in_this_process(cli, x) for x in blocks("using-a-run.md", "bash")]
    assert "visitor.jpg,elefant," in predicted.out and "pooled_accuracy" in tested.out
    assert Path("report/index.html").exists() and results("runs/extended")["extension"]
    assert cl.load_method("runs/edited").class_names == names["model"].class_names


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        ["--config=small/nme", "--data.num_tasks=1", "--data.crop_fraction=0.85"],
        ["--config=photos"],
        ["--config=photos", "--data.framing=pad", "--data.crop_fraction=0.85"],
    ],
    ids=["crop", "squash", "pad"],
)
def test_the_onnx_recipe_sees_every_kind_of_image_as_predict_does(cli, vit, colours, flags):
    tiny = [f"--model.backbone={vit}", "--data.image_size=16", "--trainer.logger=false"]
    cli("fit", *flags, *tiny, f"--data.root={colours}", "--trainer.default_root_dir=run").ok()
    cli("export", "--ckpt_path=run", "--out=animals.onnx").ok()
    files, model = write_odd_images(Path("inbox")), cl.Predictor("run")
    files.append(write_with_profile("inbox/phone.png", RED, SWAPPED))
    shutil.copy(files[0], "inbox/visitor.jpg")
    with mock.patch.object(Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS):
        exec("\n".join(blocks("export.md", "python")), names := {})
        for file in files:
            pixels = names["prepare"](file)
            assert pixels == pytest.approx(model.prepare(file).numpy(), abs=1e-6), file
            [[label]] = names["session"].run(["label"], {"images": pixels[None]})
            assert label == model.classify(file).label


def test_the_dataset_of_the_manual_is_read(colours):
    Path("images").symlink_to(colours)
    exec(blocks("data.md", "python")[0], names := {})
    assert [
        len(task.evaluation) for task in build_stream(names["data"].settings, 1, decode=False).tasks
    ] == [15, 15]


def test_the_source_of_the_manual_trains(vit):
    Path("my_data.py").write_text(blocks("data.md", "python")[1])
    Path("mine.yaml").write_text(blocks("data.md", "yaml")[0])
    labels = np.arange(20) % 4
    pixels = np.array([[255, 0, 0], [0, 255, 0], [0, 0, 255], [9, 9, 9]], np.uint8)[labels]
    images = np.tile(pixels[:, None, None], (1, 8, 8, 1))
    images[:, 0, 0, 0] = np.arange(20)  # Else a class would be copies of one image.
    np.savez("scans.npz", images=images, labels=labels)
    forked("fit", "--config=mine.yaml", f"--model.backbone={vit}", "--data.image_size=16").ok()
    assert results("runs/mine-seed1")["provenance"]["class_order"] == list("0123")
    assert results("runs/mine-seed1")["final_average_accuracy"] == 100


def test_the_pages_show_their_studies_present_tables():
    with_tables = runpy.run_path(str(ROOT / "docs/generate/tables.py"))["with_tables"]
    pages = [page.read_text() for page in sorted((ROOT / "docs").glob("*.md"))]
    assert [with_tables(page) for page in pages] == pages
    for table in (ROOT / "docs").glob("results/*/table.md"):
        assert sum(table.read_text().strip() in page for page in pages) == 1, table


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)# ]*)#?([^) ]*)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in headings], file
