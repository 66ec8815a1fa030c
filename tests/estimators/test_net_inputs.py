"""Named inputs, Hugging Face modules and pretrained modules in ScheduledNetClassifier."""

import numpy as np
import pytest
import torch
import transformers
from helpers import (
    SCHEDULE_NAMES,
    assert_same_predictions,
    build_net,
    make_blobs,
    parametrize_estimators,
)
from numpy.testing import assert_allclose
from released_objects import SAMPLE_DIRECTORY, make_texts
from sklearn.datasets import load_digits
from sklearn.model_selection import cross_val_score
from skorch.callbacks import EpochScoring
from skorch.helper import SliceDict
from torch import nn

from leitnerskl import ScheduledNetClassifier

X, y = make_blobs()
INPUTS = {"numbers": X.astype(float), "level": np.arange(len(y), dtype=np.uint8) % 5}


class TwoInputModule(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.linear = nn.Embedding(5, 3), nn.LazyLinear(3)

    def forward(self, numbers, level):
        return self.linear(numbers) + self.embedding(level)


class DictDataset(torch.utils.data.Dataset):
    def __len__(self):
        return len(y)

    def __getitem__(self, index):
        return {name: values[index] for name, values in INPUTS.items()} | {"labels": y[index]}


@pytest.mark.parametrize("inputs", [SliceDict(**INPUTS), DictDataset(), list(DictDataset())])
def test_named_inputs_give_the_same_model_in_any_container(inputs):
    clf = build_net(module=TwoInputModule, max_epochs=20)
    expected = clf.fit(INPUTS, y).predict_proba(INPUTS)
    assert_allclose(clf.fit(inputs, y).predict_proba(inputs), expected)
    assert cross_val_score(clf, inputs, y, cv=2).mean() > 0.7


@pytest.mark.parametrize("schedule", SCHEDULE_NAMES)
def test_named_inputs_work_with_each_schedule(schedule, tmp_path):
    options = {
        "callbacks": [EpochScoring("accuracy", use_caching=False)],
        "checkpoint_dir": tmp_path,
    }
    clf = build_net(module=TwoInputModule, data_schedule=schedule, max_epochs=20, **options)
    assert clf.fit(INPUTS, y).score(INPUTS, y) > 0.8


@pytest.mark.parametrize(
    ("level", "message"),
    [
        (INPUTS["level"][1:], "lengths"),
        (["a"] * len(y), "'level'"),
        (np.full(len(y), np.nan), "'level'"),
    ],
)
def test_invalid_named_input_is_named(level, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build_net(module=TwoInputModule).fit(INPUTS | {"level": level}, y)


def test_hugging_face_model_takes_a_tokenizers_output():
    (texts, labels), directory = make_texts(96), SAMPLE_DIRECTORY / "tiny_bert"
    torch.manual_seed(0)
    module = transformers.AutoModelForSequenceClassification.from_pretrained(
        directory, num_labels=3
    )
    inputs = transformers.AutoTokenizer.from_pretrained(directory)(texts, padding=True)
    clf = ScheduledNetClassifier(module, random_state=0).fit(inputs, labels)
    logits = clf.net_.module_(**{name: torch.tensor(each) for name, each in inputs.items()}).logits
    assert_allclose(clf.predict_proba(inputs), logits.softmax(1).detach(), atol=1e-6)
    assert clf.history_[-1, "train_loss"] < clf.history_[0, "train_loss"]


@parametrize_estimators
def test_gradient_accumulation_equals_a_larger_batch(build_estimator):
    whole = build_estimator(batch_size=30).fit(X, y, 1.0 + y)
    parts = build_estimator(batch_size=10, gradient_accumulation_steps=3).fit(X, y, 1.0 + y)
    assert_allclose(parts.predict_proba(X), whole.predict_proba(X), atol=1e-4)


class NoisyDataset(DictDataset):
    def __getitem__(self, index):
        return X[index] + np.random.normal(0, 0.1, 4) + 0.1 * torch.randn(4).numpy()


def test_workers_do_not_change_a_datasets_augmentation():
    first, second = (build_net(num_workers=n).fit(NoisyDataset(), y) for n in (0, 2))
    assert_same_predictions(first, second, X)


@pytest.mark.parametrize(
    "initialize",
    [
        lambda _: None,
        nn.init.orthogonal_,
        nn.init.kaiming_normal_,
        nn.init.uniform_,
        nn.init.eye_,
        nn.init.zeros_,
    ],
)
def test_new_module_is_not_taken_for_a_pretrained_one(initialize):
    module = nn.Sequential(nn.Linear(4, 64), nn.Linear(64, 64), nn.Linear(64, 3))
    initialize(module[1].weight)
    clf = build_net(module=module, lr="auto", max_epochs=20, warm_start=True)
    assert clf.fit(X, y).lr_ == clf.fit(X, y).lr_ > 0.003


@pytest.mark.network
@pytest.mark.slow
@pytest.mark.statistical
def test_defaults_do_not_destroy_a_pretrained_module():
    digits, labels = load_digits(n_class=3, return_X_y=True)
    pixels = np.kron(digits.reshape(-1, 1, 8, 8) / 8 - 1, np.ones((3, 7, 7)))
    torch.manual_seed(0)
    module = transformers.AutoModelForImageClassification.from_pretrained(
        "facebook/dinov2-small", num_labels=3
    )
    clf = ScheduledNetClassifier(module, max_epochs=2, random_state=0).fit(
        pixels[:150], labels[:150]
    )
    assert clf.score(pixels[150:300], labels[150:300]) > 0.85
    assert clf.config_.head_parameter_names[-2:] == ("classifier.weight", "classifier.bias")


class WrappedBackbone(nn.Module):
    def __init__(self, width, is_trained):
        super().__init__()
        self.head = nn.Linear(width, 3)
        layers = nn.Linear(4, width), nn.Linear(width, width), nn.BatchNorm1d(width)
        self.backbone = nn.Sequential(*layers)
        for parameter in layers[-1].parameters() if is_trained else ():
            parameter.detach().add_(0.01 * torch.randn(width))

    def forward(self, x):
        return self.head(self.backbone(x))


@pytest.mark.parametrize(
    ("width", "is_trained", "expected"),
    [(1024, True, ("head.weight", "head.bias")), (1024, False, None), (64, True, None)],
)
def test_only_a_large_trained_backbone_is_fine_tuned(width, is_trained, expected):
    clf = build_net(module=WrappedBackbone(width, is_trained), lr="auto", max_epochs=1).fit(X, y)
    assert clf.config_.head_parameter_names == expected
    assert (clf.lr_ < 0.001) == (expected is not None)


def test_trained_small_module_learns_new_labels():
    module = build_net(module=WrappedBackbone(32, False), max_epochs=20).fit(X, y).net_.module_
    labels = (y + 1) % 3
    assert ScheduledNetClassifier(module, random_state=0).fit(X, labels).score(X, labels) > 0.85


@pytest.mark.parametrize("is_affine", [True, False])
def test_frozen_batch_normalization_keeps_its_statistics(is_affine):
    frozen, trained = (
        nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4, affine=is_affine)) for _ in "ab"
    )
    module = nn.Sequential(frozen.requires_grad_(False), trained, nn.Linear(4, 3))
    fitted = build_net(module=module).fit(X, y).net_.module_
    assert not fitted[0][1].running_mean.any() and fitted[1][1].running_mean.all()
