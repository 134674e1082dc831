"""Text as people save it, and as spreadsheets open it."""

import unicodedata

from bs4 import UnicodeDammit


def decode(raw: bytes) -> str:
    """Read UTF-8, UTF-16 or Windows-1252, with or without a byte-order mark."""
    return UnicodeDammit(raw, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""


def composed(name: str) -> str:
    """Return the form in which names are compared: macOS stores accents apart from letters."""
    return unicodedata.normalize("NFC", name)


def no_formula(cell: str) -> str:
    """Keep a spreadsheet from reading a CSV cell as a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
