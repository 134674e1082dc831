"""What MkDocs adds to the pages in docs/: the README, the notebook and the whole reference."""

import runpy
from pathlib import Path
from typing import Any

import nbformat
from mkdocs.structure.files import File, Files

DOCS = Path(__file__).parents[1]


def on_files(files: Files, config: Any) -> Files:
    pages = runpy.run_path(str(DOCS / "generate/reference.py"))["pages"]()
    for name in pages:  # In the repository, these pages only lead to the source.
        files.remove(files.src_uris[name])
    at_the_root = {name: name for name in ("CONTRIBUTING.md", "CHANGELOG.md")}
    for name, source in {"index.md": "README.md", **at_the_root}.items():
        pages[name] = (DOCS.parent / source).read_text(encoding="utf-8").replace("](docs/", "](")
    pages["notebook.md"] = notebook_as_page(DOCS / "notebook.ipynb")
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    return markdown.replace("](notebook.ipynb)", "](notebook.md)")


def notebook_as_page(file: Path) -> str:
    """Return a notebook's text, its code and what that has printed."""
    parts = []
    for cell in nbformat.read(file, as_version=4).cells:
        if cell.cell_type == "markdown":
            parts.append(cell.source)
            continue
        parts.append(f"```python\n{cell.source}\n```")
        parts += [f"```text\n{output.text}```" for output in cell.outputs]
    parts.append(f"[Download this notebook](./{file.name}).")
    return "\n\n".join(parts)
