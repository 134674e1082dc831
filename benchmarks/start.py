"""Times `--help` beside importing torch, and one photo's `predict` beside a bare script.

Give a run at 224 px whose backbone timm has, that model's name in timm, and a photo.
"""

import subprocess
import sys
import time
from pathlib import Path
from statistics import median

BARE = """
import sys, timm, torch
from PIL import Image
model = timm.create_model(sys.argv[1], pretrained=True, num_classes=0).eval()
prepare = timm.data.create_transform(224)
with torch.no_grad():
    print(model(prepare(Image.open(sys.argv[2]).convert("RGB"))[None]).shape)
"""


def main() -> None:
    run, model, photo = sys.argv[1:]
    ours = str(Path(sys.executable).with_name("cl-lightning"))
    pairs = {
        "--help": ([ours, "--help"], [sys.executable, "-c", "import torch"]),
        "predict": (
            [ours, "predict", "--ckpt_path", run, photo],
            [sys.executable, "-c", BARE, model, photo],
        ),
    }
    for name, commands in pairs.items():
        seconds: list[list[float]] = [[], []]
        for _ in range(3):
            for times, command in zip(seconds, commands, strict=True):
                start = time.perf_counter()
                subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
                times.append(time.perf_counter() - start)
        own, other = map(median, seconds)
        print(f"{name}: {own:.2f} s against {other:.2f} s, {own / other:.2f} times as long")


if __name__ == "__main__":
    main()
