"""The code in the docs runs as printed."""

import re
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT, command, results

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_method_of_the_guide_trains_and_keeps_the_contract(vit, colours):
    method, contract, callback = blocks("writing-a-method.md", "python")
    Path("my_method.py").write_text(f"{method}\n\n{callback}")
    Path("test_my_method.py").write_text(contract)
    Path("mine.yaml").write_text(blocks("writing-a-method.md", "yaml")[0])
    flags = [f"--model.backbone={vit}", f"--data.root={colours}", "--data.image_size=16"]
    extra = ["--data.num_tasks=3", "--model.callbacks.norms=my_method.EqualNorms"]
    command("fit", "--config=mine.yaml", *flags, *extra).ok()
    assert results("runs/mine-seed1")["method"] == "my_method.PromptTuning"
    tested = command("-q", "test_my_method.py", program=[sys.executable, "-m", "pytest"])
    assert "10 passed" in tested.out, tested.out


def test_the_python_example_runs(vit):
    [example] = blocks("runs.md", "python")
    Path("example.py").write_text(
        example.replace("facebook/dinov2-small", str(vit)).replace("size=56", "size=16")
    )
    assert command(program=[sys.executable, "example.py"]).ok().out.split()[-1] in "0123456789"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())
    assert [x for x in targets if not (page.parent / x).exists()] == []
