"""What the ranking adds to each analysis's time, on a small study and on a large one.

    python benchmarks/ranking.py

Each whole command takes turns with the same one without its ranking. That one splits into halves only once, repeats no
choice, and has neither the ranking's tables nor its figure. A read-out still scores its chosen folds, which is one
layer in twenty.
"""

import tempfile
from pathlib import Path

from many_models import make_study
from work import command, in_turns, machine

WITHOUT_RANKING = """
import sys
from invariscope.stats import choosing
choosing.N_HALVINGS, choosing.chosen_in_folds = 1, lambda held_out, *others: held_out
choosing.chosen_on_other_half = lambda *arguments: None
from invariscope.scores.scores import Scores
usual = Scores.of
Scores.of = lambda *arguments, held_out=None, **others: usual(*arguments, **others)
from invariscope.cli import program
sys.exit(program())
"""

print(machine())
for n_models, n_images in ((10, 100), (2, 1000)):
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        for analysis, given in make_study(root, n_models, n_images).items():
            ranked, plain = (command(analysis, root / "run", **given, out=root / f"{analysis}{n}") for n in (0, 1))
            seconds = in_turns({"with": [ranked], "without": [["-c", WITHOUT_RANKING, *plain[2:]]]})
            assert [(root / f"{analysis}{n}/ranking.csv").exists() for n in (0, 1)] == [True, False]
            ratio = seconds["with"] / seconds["without"]
            print(f"{analysis} of {n_models} models on {n_images:,} images takes {ratio:.2f} times as long.")
