"""What MkDocs adds to the pages in docs/: the README, the reference, and the measured tables."""

import re
import runpy
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

DOCS = Path(__file__).parents[1]
#: A link to a study's table. Its title may name a row, and then it stands for that row's accuracy.
TABLE = re.compile(r'\[[^]]+\]\((results/\w+/table\.md)(?: "([^"]+)")?\)')


def on_files(files: Files, config: Any) -> Files:
    pages = runpy.run_path(str(DOCS / "generate/reference.py"))["pages"]()
    at_the_root = {name: name for name in ("CONTRIBUTING.md", "CHANGELOG.md")}
    for name, source in {"index.md": "README.md", **at_the_root}.items():
        pages[name] = (DOCS.parent / source).read_text(encoding="utf-8").replace("](docs/", "](")
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    def filled(link: re.Match[str]) -> str:
        table = (DOCS / link[1]).read_text(encoding="utf-8")
        if not link[2]:
            return table
        [cell] = re.findall(rf"(?m)^\| {re.escape(link[2])} \| (.*?) \|", table)
        return cell.replace(" ", "&nbsp;")

    return TABLE.sub(filled, markdown)
