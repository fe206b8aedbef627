"""What each trick in invariscope/cpu.py gains: the whole command with matrices, and the same without that trick.

python benchmarks/cpu_tricks.py [--images 400] [--rounds 3] [--only NAME...]
"""

import argparse
import tempfile
from pathlib import Path

from work import command, machine, photo_folder, spread, timed

PLAIN_PRODUCTS = """
def add_panel_products(tile, panels, rows, columns, run):
    tile = torch.from_numpy(tile)
    for part in torch.from_numpy(panels).split(run):
        tile += torch.addbmm(part.new_empty(tile.shape), part[:, rows], part[:, columns].mT, beta=0)
cpu.add_panel_products = add_panel_products
"""
WITHOUT = {
    "all": "",
    "fusion": "from invariscope.models import trial; trial.can_fuse = lambda network: False",
    "batch": "cpu.small_batch_size = lambda *sizes: 32",
    "reuse": "import contextlib; cpu.reusing_memory = contextlib.nullcontext",
    "pages": "cpu.empty_in_huge_pages = lambda shape, dtype: torch.empty(shape, dtype=dtype)",
    "blas": PLAIN_PRODUCTS,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--images", type=int, default=400)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=list(WITHOUT)[1:], default=list(WITHOUT)[1:])
    options = parser.parse_args()
    seconds = {name: [] for name in ("all", *options.only)}
    with tempfile.TemporaryDirectory() as root:
        how = {"model": "timm/resnet50.a1_in1k", "stimuli": photo_folder(root, options.images), "features": "raw"}
        for number in range(options.rounds):
            for name in list(seconds)[:: -1 if number % 2 else 1]:
                code = f"import sys, torch\nfrom invariscope import cli, cpu\n{WITHOUT[name]}\nsys.exit(cli.program())"
                out, measures = Path(root, f"{name}{number}"), ["invariance", "correlation"]
                words = command("run", **how, measures=measures, accelerator="cpu", out=out)[2:]
                seconds[name].append(timed(name, ["-c", code, *words])[0])
    print(f"\n{machine()}; {options.images} images; with all tricks {spread(seconds['all'], 0)} s\n")
    for name in options.only:
        ratios = [without / usual for without, usual in zip(seconds[name], seconds["all"], strict=True)]
        print(f"without {name}: {spread(ratios)} times as long")


if __name__ == "__main__":
    main()
