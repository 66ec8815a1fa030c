"""The data and estimators of the samples that release 0.6 stored, built from public names only.

`write_samples_0_6.py` runs this under that release, and the tests run it under the current code.
"""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import peft
import torch
from released_objects import CrashCallback, NormalizedModule, make_table, make_texts
from scipy import sparse
from torch import nn

import leitnerskl

SAMPLE_DIRECTORY = Path(__file__).parent / "release_0_6"


def make_frame(n_samples=240):
    """Return a raw frame with every kind of column, its labels and a numeric target."""
    rng, index = np.random.default_rng(0), np.arange(n_samples)
    times = pd.date_range("2024-03-01", periods=n_samples, freq="13h")
    columns = {
        "number": np.where(index % 7, rng.integers(-8, 9, n_samples), np.nan),
        "store": [f"store {code}" for code in index % 42],
        "plan": np.array(["free", "Team", "team", None])[index % 4],
        "size": pd.Categorical(index % 5),
        "amount": ["?" if code == 9 else str(code) for code in index],
        "price": [f"{1000 + 250 * code:,}" for code in index % 6],
        "day": times.strftime("%Y-%m-%d"),
        "time": times,
        "local_time": times.tz_localize("UTC").tz_convert("Europe/Paris"),
        "duration": pd.to_timedelta(index % 9, unit="h"),
        "note": [f"order {code} was sent late" for code in index],
        "empty": np.full(n_samples, np.nan),
    }
    return pd.DataFrame(columns), index % 3, 100.0 + 10 * (index % 3) + index % 4


def make_images(n_samples=24):
    """Return portrait RGBA images whose color gives the label."""
    y = np.arange(n_samples) % 3
    images = np.random.default_rng(0).integers(100, size=(n_samples, 20, 12, 4), dtype=np.uint8)
    images[np.arange(n_samples), :, :, y] += 120
    return images, y


def to_indicators(y):
    return np.column_stack([y > 0, y != 1])


def build_cases(checkpoint_dir):
    """Return an estimator and the arguments of its fit, by name."""
    (X, y), (frame, labels, target) = make_table(), make_frame()
    (texts, text_labels), (images, image_labels) = make_texts(), make_images()
    shared = {"checkpoint_dir": checkpoint_dir, "random_state": 0, "device": "cpu"}
    short = {**shared, "max_epochs": 6, "batch_size": 8}
    build_text = partial(leitnerskl.ScheduledTransformerClassifier, **short)
    build_image = partial(leitnerskl.ScheduledImageClassifier, **short)
    build_mlp = partial(leitnerskl.ScheduledMLPClassifier, 4)
    build_net = partial(leitnerskl.ScheduledNetClassifier, NormalizedModule, **short)
    smoothed = {"criterion": nn.CrossEntropyLoss(label_smoothing=0.2), "early_stopping": True}
    wide = sparse.hstack([X, sparse.csr_array((len(y), 2100))], format="csr")
    dataset = torch.utils.data.TensorDataset(torch.from_numpy(X), torch.from_numpy(y))
    lora = peft.LoraConfig(r=1, target_modules=["query"])
    gray = images[..., 0].astype(np.uint16) * 16
    cases = {
        "mlp": (build_mlp(**shared), X, y),
        "mlp_frame": (build_mlp(**shared), frame, labels),
        "mlp_multilabel": (build_mlp(**shared), frame, to_indicators(labels)),
        "mlp_regression": (leitnerskl.ScheduledMLPRegressor(4, **shared), frame, target),
        "mlp_targets": (leitnerskl.ScheduledMLPRegressor(4, **short), X, X[:, :2]),
        "mlp_codes": (build_mlp(**short, categorical_features=[0]), X, y),
        "mlp_criterion": (build_mlp(**short, **smoothed), X, y),
        "mlp_sparse": (leitnerskl.ScheduledMLPClassifier(1, **short), wide, y),
        "net": (build_net(), X, y),
        "net_dataset": (build_net(), dataset, y),
        "net_multilabel": (build_net(), X, X[:, :3] > 4),
        "net_regression": (
            leitnerskl.ScheduledNetRegressor(NormalizedModule, **short),
            X,
            X[:, 1:],
        ),
        "text": (build_text("../release_0_5/tiny_bert"), texts, text_labels),
        "text_frozen": (build_text("bert"), texts, text_labels),
        "text_multilabel": (build_text("bert"), texts, to_indicators(text_labels)),
        "text_lora": (build_text("bert", peft_config=lora), texts, text_labels),
        "image": (build_image("resnet", lr=0.01), images, image_labels),
        "image_probe": (build_image("resnet"), images, image_labels),
        "image_16_bit": (build_image("resnet", lr=0.01), gray, image_labels),
        "image_multilabel": (build_image("resnet"), images, to_indicators(image_labels)),
    }
    for estimator, *_ in cases.values():
        estimator.callbacks = [CrashCallback()]
    return cases


def compute_outputs(estimator, X):
    return getattr(estimator, "predict_proba", estimator.predict)(X)
