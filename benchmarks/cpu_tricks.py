"""What each trick in invariscope/cpu.py gains: the whole command with matrices, and the same without that trick.

python benchmarks/cpu_tricks.py [--images 240] [--rounds 3] [--only NAME...]

All the commands are in memory at once: each takes about 1.2 GB, and 8 MB an image.
"""

import argparse
import tempfile
from pathlib import Path

from work import command, in_turns, machine, photo_folder, spread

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
    "winograd": "cpu.WinogradConvolution.suits = lambda *arguments: False",
    "zen5": "cpu.onednn_outruns_blas = lambda: False",
    "batch": "cpu.small_batch_size = lambda *sizes: 32",
    "reuse": "import contextlib; cpu.reusing_memory = contextlib.nullcontext",
    "pages": "cpu.empty_in_huge_pages = lambda shape, dtype: torch.empty(shape, dtype=dtype)",
    "blas": PLAIN_PRODUCTS,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--images", type=int, default=240)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=list(WITHOUT)[1:], default=list(WITHOUT)[1:])
    options = parser.parse_args()
    rounds = []
    with tempfile.TemporaryDirectory() as root:
        how = {"model": "timm/resnet50.a1_in1k", "stimuli": photo_folder(root, options.images), "features": "raw"}
        how |= {"measures": ["invariance", "correlation"], "accelerator": "cpu"}
        for number in range(options.rounds):
            contenders = {}
            for name in ("all", *options.only):
                code = f"import sys, torch\nfrom invariscope import cli, cpu\n{WITHOUT[name]}\nsys.exit(cli.program())"
                contenders[name] = [["-c", code, *command("run", **how, out=Path(root, f"{name}{number}"))[2:]]]
            rounds.append(in_turns(contenders))
    print(f"\n{machine()}; {options.images} images; with all tricks {spread([each['all'] for each in rounds], 0)} s\n")
    for name in options.only:
        print(f"without {name}: {spread([each[name] / each['all'] for each in rounds])} times as long")


if __name__ == "__main__":
    main()
