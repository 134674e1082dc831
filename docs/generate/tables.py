"""Copies the studies' tables into the pages that show them. Run it after a table has changed."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1]
#: What lies between `<!-- results/NAME/table.md -->` and `<!-- end -->`.
TABLE = re.compile(r"(?s)<!-- (results/\w+/table\.md) -->\n.*?<!-- end -->")


def with_tables(page: str) -> str:
    """Return a page's text with each study's present table."""

    def filled(place: re.Match[str]) -> str:
        table = (DOCS / place[1]).read_text(encoding="utf-8").strip()
        return f"<!-- {place[1]} -->\n\n{table}\n\n<!-- end -->"

    return TABLE.sub(filled, page)


if __name__ == "__main__":
    for file in DOCS.glob("*.md"):
        file.write_text(with_tables(file.read_text(encoding="utf-8")), encoding="utf-8")
