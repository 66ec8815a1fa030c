"""The sampler in plain loops: a CNN with SGD and augmentation, and the Hugging Face Trainer."""

import math
import time
from functools import partial

import numpy as np
import pandas as pd
import torch
import transformers
from benchmark_data import build_parser, load_dataset
from benchmark_suite import add_output_argument, compute_geometric_mean, format_mean_std
from fine_tuning import run_cached
from text import MINILM, measure_trainer
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from leitnerskl import InfoBatchSchedule, ScheduledBatchSampler, ScheduledTrainer

CNN_EPOCHS, CNN_BATCH_SIZE, CNN_LR, MAX_SHIFT = 30, 64, 0.1, 2
TEXT_EPOCHS, TEXT_LR = 8, 2e-4
# The short run of "none" gets the better of these multiples of the learning rate, by the first
# seed's test accuracy. The other methods have the one learning rate.
SHORT_LR_FACTORS = 1, 2
# InfoBatch as published: its weights apply from the start.
SCHEDULES = {"leitner": "leitner", "infobatch": InfoBatchSchedule(debias="always"), "none": "none"}
SHORT = "none, Leitner's passes"


def build_cnn():
    def build_block(n_inputs, n_outputs):
        convolution = nn.Conv2d(n_inputs, n_outputs, 3, padding=1, bias=False)
        return convolution, nn.MaxPool2d(2), nn.BatchNorm2d(n_outputs), nn.ReLU()

    layers = [*build_block(1, 16), *build_block(16, 32), *build_block(32, 64)]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 3 * 3, 10))
    return model.to(memory_format=torch.channels_last)


def shift_images(images):
    """Translate each image by its own random offset."""
    padded = nn.functional.pad(images[:, 0], (MAX_SHIFT,) * 4)
    windows = padded.unfold(1, images.shape[2], 1).unfold(2, images.shape[3], 1)
    rows, columns = torch.randint(2 * MAX_SHIFT + 1, (2, len(images)))
    return windows[torch.arange(len(images)), rows, columns][:, None]


class TimedSampler(ScheduledBatchSampler):
    """Adds up the time of all that the sampler does, the planning of its epochs included."""

    seconds = 0.0

    def time_call(self, function, *args):
        started = time.perf_counter()
        result = function(*args)
        self.seconds += time.perf_counter() - started
        return result

    def __iter__(self):
        next_batch = partial(self.time_call, next, super().__iter__(), None)
        return iter(next_batch, None)

    def reduce_loss(self, losses, outputs):
        return self.time_call(super().reduce_loss, losses, outputs)


def measure_cnn(split, device, schedule, seed, lr_factor=1, max_passes=None):
    X, y, X_test, y_test = (torch.from_numpy(each).to(device) for each in split)
    X, X_test = X.view(-1, 1, 28, 28), X_test.view(-1, 1, 28, 28)
    torch.manual_seed(seed)
    model, lr = build_cnn().to(device), lr_factor * CNN_LR
    optimizer = torch.optim.SGD(model.parameters(), lr, 0.9, weight_decay=5e-4, nesterov=True)
    started = time.perf_counter()
    sampler = TimedSampler(
        y, CNN_BATCH_SIZE, schedule, max_epochs=CNN_EPOCHS, max_passes=max_passes
    )
    loader = DataLoader(TensorDataset(X, y), batch_sampler=sampler)
    n_steps = math.ceil(len(y) / CNN_BATCH_SIZE * (max_passes or CNN_EPOCHS))
    cycle = torch.optim.lr_scheduler.OneCycleLR(optimizer, lr, total_steps=n_steps)
    scheduler = sampler.wrap_lr_scheduler(cycle, n_steps)
    while sampler.progress < 1:
        for inputs, target in loader:
            outputs = model(shift_images(inputs))
            losses = nn.functional.cross_entropy(outputs, target, reduction="none")
            loss = sampler.reduce_loss(losses, outputs)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            sampler.time_call(scheduler.step)
    seconds = time.perf_counter() - started
    with torch.no_grad():
        labels = torch.cat([model.eval()(each).argmax(dim=1) for each in X_test.split(500)])
    return {
        "accuracy": 100 * (labels == y_test).double().mean().item(),
        "passes": sampler.n_passes_,
        "seconds": seconds,
        "overhead, %": 100 * sampler.seconds / seconds,
    }


def measure_text(args, split, device, schedule, seed, lr_factor=1, max_passes=None):
    X, y, X_test, y_test = split
    return measure_trainer(
        args.model,
        (X.tolist(), y, X_test.tolist(), y_test),
        device,
        seed,
        lr_factor * TEXT_LR,
        n_epochs=max_passes or TEXT_EPOCHS,
        n_frozen_layers=args.frozen_layers,
        build_trainer=partial(ScheduledTrainer, data_schedule=schedule),
    )


def run_dataset(args, name):
    X, y, X_test, y_test = load_dataset(args.data, name)
    n_samples = args.texts if name == "banking77" else args.images
    indices = np.random.default_rng(0).permutation(len(y))[:n_samples]
    split = X[indices], y[indices], X_test, y_test
    measure = partial(measure_text, args) if name == "banking77" else measure_cnn
    measure = partial(measure, split, args.device)

    def run_fit(method, seed, lr_factor=1):
        passes = run_fit("leitner", seed)["passes"] if method == SHORT else None
        fit = partial(measure, SCHEDULES.get(method, "none"), seed, lr_factor, passes)
        return run_cached(args, fit, data=name, method=method, seed=seed, lr_factor=lr_factor)

    records = [run_fit(method, seed) for method in SCHEDULES for seed in range(args.seeds)]
    factor = max(SHORT_LR_FACTORS, key=lambda each: run_fit(SHORT, 0, each)["accuracy"])
    return records + [run_fit(SHORT, seed, factor) for seed in range(args.seeds)]


def print_report(records):
    groups = pd.DataFrame(records).drop(columns="seed").groupby(["data", "method"], sort=False)
    print(groups.agg(format_mean_std).to_string())
    passes, accuracy = (groups[column].mean().unstack() for column in ("passes", "accuracy"))
    table = pd.DataFrame(
        {
            "passes, Leitner / InfoBatch": passes["leitner"] / passes["infobatch"],
            "accuracy, Leitner - InfoBatch": accuracy["leitner"] - accuracy["infobatch"],
        }
    )
    table.loc["mean"] = compute_geometric_mean(table.iloc[:, 0]), table.iloc[:, 1].mean()
    print(table.round(2).to_string())


if __name__ == "__main__":
    names = ["mnist", "fashion", "banking77"]
    parser = build_parser(__doc__)
    add_output_argument(parser)
    parser.add_argument("--sets", nargs="+", choices=names, default=names)
    parser.add_argument("--images", type=int, default=12_000, help="the training images")
    parser.add_argument("--texts", type=int, default=None, help="the training texts; default: all")
    parser.add_argument("--frozen-layers", type=int, default=0, help="of the text model")
    parser.add_argument("--model", default=MINILM)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    options = args.device, args.images, args.texts, args.frozen_layers
    args.output_directory /= f"training-loops-{'-'.join(map(str, options))}"
    args.output_directory.mkdir(parents=True, exist_ok=True)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print_report([record for name in args.sets for record in run_dataset(args, name)])
