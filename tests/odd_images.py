"""Image files of all the kinds that people have."""

import struct
import zlib

import numpy as np
from PIL import Image

RAMP = np.mgrid[:30, :47][1] / 46


def faulty_exif():
    """A quarter turn, beside a resolution that is stored as text."""
    entries = (0x0112, 3, 1, b"\x06\0\0\0"), (0x011A, 2, 3, b"72\0\0")
    table = b"".join(struct.pack("<HHI4s", *x) for x in entries)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + table + bytes(4)


def write_deep_colour(path, values):
    """Write uint16 [H, W, 3] as a PNG, which Pillow cannot."""

    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = struct.pack(">IIBBBBB", values.shape[1], values.shape[0], 16, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + x.astype(">u2").tobytes() for x in values))
    parts = chunk(b"IHDR", header), chunk(b"IDAT", rows), chunk(b"IEND", b"")
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(parts))


def write_odd_images(folder):
    folder.mkdir()
    pixels = np.random.default_rng(0).integers(0, 256, (30, 47, 4), np.uint8)
    clear = Image.fromarray(pixels)
    photo = clear.convert("RGB")
    pictures = {
        "plain.jpg": photo,
        "large.jpg": photo.resize((500, 333)),
        "tall.webp": photo.resize((21, 64)),
        "shop.avif": photo,
        "print.jpg": photo.convert("CMYK"),
        "clear.png": clear,
        "clear_grey.png": clear.convert("LA"),
        "clear_palette.png": clear.quantize(16),
        "scan.png": photo.convert("1"),
        "sixteen.png": Image.fromarray((RAMP * 65535).astype(np.uint16)),
        "twelve.png": Image.fromarray((RAMP * 4095).astype(np.uint16)),
        "float.tif": Image.fromarray(RAMP.astype(np.float32)),
        "metres.tif": Image.fromarray((RAMP * 9000 - 400).astype(np.float32)),
    }
    for name, picture in pictures.items():
        picture.save(folder / name)
    photo.save(folder / "turned.jpg", exif=faulty_exif())
    write_deep_colour(folder / "twelve_colour.png", pixels[..., :3].astype(np.uint16) * 16)
    return sorted(folder.iterdir())
