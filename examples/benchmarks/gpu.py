"""On a GPU: fits against bare device-resident loops, the bfloat16 Trainer and a pipeline."""

import itertools
import tempfile
import time
from functools import partial

import numpy as np
import pandas as pd
import torch
import torchvision
import transformers
from benchmark_data import build_parser, load_dataset
from fine_tuning import measure_fit
from sklearn.datasets import make_classification
from text import MINILM, measure_trainer
from torch import nn

from leitnerskl import (
    ScheduledMLPClassifier,
    ScheduledNetClassifier,
    ScheduledTransformerClassifier,
    WhitenedAdamW,
)

TEXT_BATCH_SIZES, TRAINER_LRS, PIPELINE_BATCH_SIZES = (32, 128), (2e-4, 4e-4), (64, 512)
SHARED = {"data_schedule": "none", "mixed_precision": True, "device": "cuda", "random_state": 0}


def time_call(function, *args, **kwargs):
    torch.cuda.synchronize()
    started = time.perf_counter()
    function(*args, **kwargs)
    torch.cuda.synchronize()
    return time.perf_counter() - started


def train_bare_loop(build_module, build_optimizer, X, y, batch_size, n_epochs):
    module, X, y = build_module().cuda(), torch.from_numpy(X).cuda(), torch.from_numpy(y).cuda()
    optimizer = build_optimizer(module.parameters())
    for _ in range(n_epochs):
        for indices in torch.randperm(len(X), device="cuda").split(batch_size):
            optimizer.zero_grad()
            with torch.autocast("cuda", torch.bfloat16):
                loss = nn.functional.cross_entropy(module(X[indices]), y[indices])
            loss.backward()
            optimizer.step()


def build_mlp():
    layers = [(nn.Linear(*shape), nn.ReLU()) for shape in itertools.pairwise([100, 512, 512, 512])]
    return nn.Sequential(*itertools.chain(*layers), nn.Linear(512, 10))


def compare_loop(estimator, build_module, build_optimizer, X, y):
    """Return the seconds of whole calls, with their preparation, after a warm-up of each."""
    size, n_epochs = estimator.batch_size, estimator.max_epochs
    loop = partial(train_bare_loop, build_module, build_optimizer)
    estimator.fit(X[: 2 * size], y[: 2 * size])
    loop(X[: 2 * size], y[: 2 * size], size, 1)
    ours, bare = time_call(estimator.fit, X, y), time_call(loop, X, y, size, n_epochs)
    in_epochs = sum(estimator.history_[1:, "seconds"]) * n_epochs / (n_epochs - 1)
    return {"ours": ours, "bare": bare, "ratio": ours / bare, "epochs only": in_epochs / bare}


def print_loops(args):
    adamw, rows = partial(torch.optim.AdamW, fused=True), {}
    X, y = make_classification(204_800, 100, n_informative=30, n_classes=10, random_state=0)
    whitened = partial(WhitenedAdamW, ranks=(16, 32, 32, 0), masked=False)
    for name, build_optimizer in {"adamw": adamw, "auto": whitened}.items():
        options = {"optimizer": name, "numeric_encoding": "none", "batch_size": 512}
        clf = ScheduledMLPClassifier((512,) * 3, max_epochs=10, **options, **SHARED)
        clf.set_params(mixed_precision="auto")
        rows[f"MLP, {name}"] = compare_loop(clf, build_mlp, build_optimizer, np.float32(X), y)
    rng = np.random.default_rng(0)
    X, y = rng.random((10_240, 3, 96, 96), dtype=np.float32), rng.integers(10, size=10_240)
    build_resnet = partial(torchvision.models.resnet18, num_classes=10)
    clf = ScheduledNetClassifier(build_resnet(), batch_size=256, max_epochs=10, **SHARED)
    rows["ResNet-18"] = compare_loop(clf, build_resnet, adamw, X, y)
    print(pd.DataFrame(rows).T.round(2))


def print_text(args):
    X, y, X_test, y_test = load_dataset(args.data, "banking77")
    split, rows = (X.tolist(), y, X_test.tolist(), y_test), {}
    clf = ScheduledTransformerClassifier(args.model, device="cuda", random_state=0)
    clf.fit(X[::100], y[::100])  # Warm-ups.
    measure_trainer(args.model, (split[0][::100], y[::100]) * 2, "cuda", 0, 1e-4)
    for batch_size, lr in zip(TEXT_BATCH_SIZES, TRAINER_LRS, strict=True):
        rows["Trainer", batch_size] = measure_trainer(args.model, split, "cuda", 0, lr, batch_size)
        rows["ours", batch_size] = measure_fit(clf.set_params(batch_size=batch_size), split)
    print(pd.DataFrame(rows).T.round(2))
    with tempfile.TemporaryDirectory() as directory:
        clf.save_pretrained(directory)
        pipeline = transformers.pipeline("text-classification", directory, device="cuda")
        pipeline(split[2][:64])
        theirs = min(time_call(pipeline, split[0], batch_size=n) for n in PIPELINE_BATCH_SIZES)
    ours = time_call(clf.predict, X)
    print(f"predict: {ours:.2f} s; pipeline: {theirs:.2f} s; speedup: {theirs / ours:.1f}")


PARTS = {"loops": print_loops, "text": print_text}

if __name__ == "__main__":
    parser = build_parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--model", default=MINILM)
    args = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    for part in args.parts:
        PARTS[part](args)
