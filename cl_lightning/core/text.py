"""Text as people save it, and as spreadsheets open it."""

import unicodedata

from bs4 import UnicodeDammit


def decode(raw: bytes) -> str:
    """Read UTF-8, UTF-16 or Windows-1252, with or without a byte-order mark."""
    return decoded(raw)[0]


def decoded(raw: bytes, encoding: str | None = None) -> tuple[str, str | None]:
    """Return the text, and its encoding if that is only a guess. `encoding` is tried first."""
    found = UnicodeDammit(raw, user_encodings=[encoding or "utf-8", "utf-8", "windows-1252"])
    used = found.original_encoding or "utf-8"
    certain = used.startswith("utf") or used == (encoding or "").lower()
    return found.unicode_markup or "", None if certain else used


def composed(name: str) -> str:
    """Return the form in which names are compared: macOS stores accents apart from letters."""
    return unicodedata.normalize("NFC", name)


def printable(text: str) -> str:
    """Escape text that holds characters a terminal would act on."""
    return text if text.isprintable() else ascii(text)


def no_formula(cell: str) -> str:
    """Keep a spreadsheet from reading a CSV cell as a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
