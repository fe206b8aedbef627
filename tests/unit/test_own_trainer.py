import re

import lightning
import nets
import numpy as np
import pytest
import reference
import torch
from helpers import ROOT, close

from invariscope import InputError
from invariscope.callbacks import CorrelationCallback, InvarianceCallback, VarianceCallback
from invariscope.engine import PairInvariance
from invariscope.models import find_layers


def test_the_example_in_the_docs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (code,) = re.findall(r"## In your own Trainer.*?```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)
    example = {"__name__": "example"}
    exec(code, example)
    history = [row for row in example["invariance"].history if (row["features"], row["layer"]) == ("pooled", "3")]
    assert [row["epoch"] for row in history] == [0, 1, 2] and history[0]["mean"] != history[2]["mean"]
    with torch.no_grad():
        last = example["network"][:4].double()(example["probe_images"].double())
    expected = reference.invariance(np.corrcoef(reference.features(last, "pooled")), example["probe_labels"].tolist())
    close([history[-1][name] for name in ("mean", "sem", "ci_low", "ci_high")], expected)
    close(example["trainer"].callback_metrics["invariance/pooled/3"], expected[0])


class Tested(lightning.LightningModule):
    __test__ = False

    def __init__(self):
        super().__init__()
        self.network = nets.cnn()

    def test_step(self, batch):
        self.network(batch[0])


def loop(module, images, callbacks):
    loader = torch.utils.data.DataLoader(
        torch.utils.data.TensorDataset(images, torch.arange(len(images)) % 2), batch_size=4
    )
    lightning.Trainer(accelerator="cpu", callbacks=callbacks, logger=False).test(module, loader, verbose=False)


def test_matrices_and_variance_in_a_test_loop():
    module, images = Tested(), torch.randn(7, 3, 16, 16)
    layers = find_layers(module.network, (16, 16), ["conv1", "head"])
    matrices = CorrelationCallback(module.network, layers, n_images=7, features=["raw"])
    variance = VarianceCallback(module.network, layers, n_images=7)
    loop(module, images, [matrices, variance])
    expected = nets.cnn_activations(nets.cnn(), images.double())
    for name in ("conv1", "head"):
        close(matrices.matrices["raw", name], np.corrcoef(expected[name].flatten(1)))
    assert variance.history == [
        {"epoch": 0, "layer": "conv1", "variance": pytest.approx(reference.variance(expected["conv1"]))}
    ]
    assert not module.network.conv1._forward_hooks


@pytest.mark.parametrize(("count", "side", "cause"), [(6, 16, "exactly once"), (8, 16, "More than"), (7, 20, "size")])
def test_a_loader_that_does_not_match_is_refused(count, side, cause):
    module = Tested()
    callback = InvarianceCallback(module.network, find_layers(module.network, (16, 16)), n_images=7, n_categories=2)
    with pytest.raises(InputError, match=cause):
        loop(module, torch.randn(count, 3, side, side), [callback])


def test_a_distributed_samplers_repeats_do_not_count(monkeypatch):
    rows, labels, metrics = torch.randn(5, 30), torch.tensor([0, 0, 0, 1, 1]), []
    for rank in (0, 1):
        monkeypatch.setattr("invariscope.distributed.collectives.rank", lambda rank=rank: rank)
        monkeypatch.setattr("invariscope.distributed.collectives.world_size", lambda: 2)
        metrics.append(PairInvariance(5, 2))
        for index in torch.tensor(list(torch.utils.data.DistributedSampler(range(5), 2, rank, shuffle=False))).split(2):
            metrics[-1].update(rows[index], labels[index])
    monkeypatch.undo()
    metrics[0].table += metrics[1].table
    metrics[0].store += metrics[1].store
    close(metrics[0].compute()[0, 1], reference.invariance(np.corrcoef(rows), labels.tolist())[0])
