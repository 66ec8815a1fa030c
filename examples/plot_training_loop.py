"""
A schedule in a plain PyTorch loop
==================================

``ScheduledBatchSampler`` adds a data schedule to a loop that you already have. The four lines
that change are marked. With ``"none"``, the same loop trains on every sample in every epoch.
"""

import matplotlib.pyplot as plt
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from leitnerskl import ScheduledBatchSampler

N_EPOCHS = 30
X, y = load_digits(return_X_y=True)
images = torch.tensor(X / 16, dtype=torch.float32).view(-1, 1, 8, 8)
X_train, X_test, y_train, y_test = train_test_split(images, torch.tensor(y), random_state=0)
dataset = TensorDataset(X_train, y_train)


def train_model(schedule):
    """Return the passes and the test accuracy after each epoch."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(1, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(16 * 36, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=1000)

    sampler = ScheduledBatchSampler(y_train, 32, schedule, max_epochs=N_EPOCHS)  # 1
    loader = DataLoader(dataset, batch_sampler=sampler)  # 2
    scheduler = sampler.wrap_lr_scheduler(scheduler, total_steps=1000)  # 3

    curve = []
    for _ in range(N_EPOCHS):
        for inputs, target in loader:
            outputs = model(inputs)
            losses = nn.functional.cross_entropy(outputs, target, reduction="none")
            loss = sampler.reduce_loss(losses, outputs)  # 4
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            scheduler.step()
        accuracy = (model(X_test).argmax(dim=1) == y_test).float().mean().item()
        curve.append((sampler.n_passes_, accuracy))
    return curve


# %%
# Both runs have 30 epochs. Leitner's are shorter, as it skips the samples that the model knows.

_, axes = plt.subplots(layout="constrained")
for schedule in ("none", "leitner"):
    passes, accuracies = zip(*train_model(schedule), strict=True)
    axes.plot(passes, accuracies, marker=".", label=schedule)
    print(f"{schedule}: {accuracies[-1]:.1%} after {passes[-1]:.1f} passes")
axes.set(xlabel="Passes over the training set", ylabel="Test accuracy", ylim=(0.9, 1))
axes.legend(title="data_schedule")
plt.show()
