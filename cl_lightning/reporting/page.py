"""Web pages that hold their pictures, their style and their one script."""

import base64
import hashlib
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined


def render(template: str, **content: Any) -> str:
    """Fill a template of `pages/`. Its security policy lets no other script run."""
    loader = PackageLoader("cl_lightning", "reporting/pages")
    pages = Environment(loader=loader, autoescape=True, trim_blocks=True, undefined=StrictUndefined)
    pages.filters["base64"] = _base64
    script = loader.get_source(pages, "sort.js")[0]
    script_hash = _base64(hashlib.sha256(script.encode()).digest())
    return pages.get_template(template).render(script=script, script_hash=script_hash, **content)


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
