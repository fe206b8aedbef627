import sys
from pathlib import Path

import lightning
import nets
import numpy as np
import torch
from PIL import Image

TESTS = Path(__file__).parent
ROOT = TESTS.parent
SHARED = ROOT.parent / "shared"
COMMAND = [sys.executable, str(ROOT / "train_free_eval.py")]
CNN = f"{TESTS / 'nets.py'}:cnn"
LABELS = list("aabbbccccdd")
S4 = {
    "A/a1.png": [[0, 0], [200, 200]],
    "A/a2.png": [[0, 100], [100, 200]],
    "B/b1.png": [[0, 200], [200, 0]],
    "B/b2.png": [[0, 200], [100, 100]],
}
_R = 0.5**0.5
S4_R = np.array([[1, _R, 0, 0], [_R, 1, 0, 0.5], [0, 0, 1, _R], [0, 0.5, _R, 1]])
S4_INVARIANCE = _R - 0.125
QUIET = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
PIXELS = ("pixels", "raw", "pixels")


def save_images(folder, images):
    for name, values in images.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.asarray(values).astype(np.uint8)).save(folder / name, lossless=True)
    return folder


def close(found, expected, tolerance=1e-5):
    np.testing.assert_allclose(np.asarray(found, float), np.asarray(expected, float), rtol=0, atol=tolerance)


def same_results(found, expected, tolerance=5e-6):
    """Whatever the expected run has, the found one must have too."""
    assert found.keys() == expected.keys()
    for name in expected.table_names:
        assert len(found.table(name)) == len(expected.table(name)), f"The table {name} differs in its rows."
    for key in expected.keys():  # noqa: SIM118
        if expected.has_category_matrices:
            close(found.category_correlation(*key), expected.category_correlation(*key), tolerance)
        if expected.has_matrices:
            close(found.correlation(*key), expected.correlation(*key), tolerance)
    numbers = ["mean", "sem", "ci_low", "ci_high"]
    if len(expected.invariance):
        close(found.invariance[numbers], expected.invariance[numbers], tolerance)
    if len(expected.variance):
        np.testing.assert_allclose(found.variance["variance"], expected.variance["variance"], rtol=tolerance)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class Listened(lightning.LightningModule):
    """A user's module, whose steps run the network once."""

    def __init__(self, network=None):
        super().__init__()
        self.network = nets.cnn() if network is None else network

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self.network(batch[0]), batch[1])

    def test_step(self, batch):
        self.network(batch[0])

    def validation_step(self, batch):
        self.network(batch[0])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)
