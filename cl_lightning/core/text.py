"""Text as people save it, and as spreadsheets open it."""

import unicodedata


def decode(raw: bytes) -> str:
    """Read UTF-8, UTF-16 or Windows-1252, with or without a byte-order mark."""
    if raw.startswith((b"\xff\xfe", b"\xfe\xff")):
        return raw.decode("utf-16", errors="replace")
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        return raw.decode("cp1252", errors="replace")


def composed(name: str) -> str:
    """Return the form in which names are compared: macOS stores accents apart from letters."""
    return unicodedata.normalize("NFC", name)


def no_formula(cell: str) -> str:
    """Keep a spreadsheet from reading a CSV cell as a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
