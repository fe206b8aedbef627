"""The training loop that the manual of version 0.2.0 shows, which must keep working."""

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from invariscope.callbacks import InvarianceCallback
from invariscope.models import find_layers

torch.manual_seed(0)
themes = torch.randn(4, 3, 16, 16)  # stand-ins for your own images, in four categories
labels, probe_labels = torch.arange(128) % 4, torch.arange(24) % 4
images, probe_images = (themes[y] + torch.randn(len(y), 3, 16, 16) for y in (labels, probe_labels))
network = nn.Sequential(
    nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 16, 3, 2), nn.ReLU(), nn.Flatten(), nn.Linear(576, 4)
)


class Classifier(lightning.LightningModule):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def training_step(self, batch):
        return nn.functional.cross_entropy(self.network(batch[0]), batch[1])

    def validation_step(self, batch):
        self.network(batch[0])  # the callback listens to this pass

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)


layers = find_layers(network, size=(16, 16))
invariance = InvarianceCallback(network, layers, features=["pooled", "raw"])
trainer = lightning.Trainer(max_epochs=3, devices=1, callbacks=[invariance])
trainer.fit(
    Classifier(network),
    DataLoader(TensorDataset(images, labels), batch_size=16, shuffle=True),
    DataLoader(TensorDataset(probe_images, probe_labels), batch_size=8),
)
print(invariance.history[-1])
