"""Fits that differ in anything never share a checkpoint, and equal fits do."""

import functools
import random
import sys
import types
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from released_objects import SAMPLE_DIRECTORY, make_table, make_texts
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from skorch.callbacks import Callback, Checkpoint, LoadInitState
from torch import nn
from transformers import AutoModel, BertTokenizer

from leitnerskl import (
    CurriculumSchedule,
    ScheduledMLPClassifier,
    ScheduledNetClassifier,
    ScheduledTransformerClassifier,
)
from leitnerskl.checkpoint.file_format import read_checkpoint
from leitnerskl.schedules.pacing import PACINGS

X, y = make_table(12)
SHARED = {"max_epochs": 1, "random_state": 0, "device": "cpu"}


class Holder(Callback):
    def __init__(self, value):
        self.value = value


def count_fits(estimators, data=(X, y)):
    """Return the number of checkpoint directories that `estimators` write."""
    with TemporaryDirectory() as directory:
        for estimator in estimators:
            estimator.set_params(checkpoint_dir=directory, **SHARED).fit(*data)
        return len(list(Path(directory).iterdir()))


def count_distinct(values):
    return count_fits(ScheduledMLPClassifier(2, callbacks=[Holder(value)]) for value in values)


def scale(x, factor=1):
    return x * factor


class Scaler:
    def __init__(self, factor):
        self.factor = factor

    def __get__(self, instance, owner):
        return self

    def apply(self, x):
        return x * self.factor


def with_attribute(value):
    def function():
        pass

    function.value = value
    return function


WRAPPERS = {
    "list": lambda value: [value],
    "tuple": lambda value: (value,),
    "dict": lambda value: {"key": value},
    "positional partial": lambda value: partial(scale, value),
    "keyword partial": lambda value: partial(scale, factor=value),
    "wrapped partial": lambda value: functools.update_wrapper(partial(scale, value), scale),
    "partialmethod": lambda value: functools.partialmethod(scale, value),
    "closure": lambda value: lambda: value,
    "default": lambda value: lambda x=value: x,
    "function attribute": with_attribute,
    "cached": lambda value: functools.cache(lambda: value),
    "no_grad": lambda value: torch.no_grad()(lambda: value),
    "descriptor": Scaler,
    "bound method": lambda value: Scaler(value).apply,
    "class attribute": lambda value: type("Config", (), {"value": value}),
    "special method": lambda value: type("Config", (), {"__call__": partial(scale, value)}),
    "namespace": lambda value: types.SimpleNamespace(value=value),
}
LEAVES = [
    0,
    1,
    1.0,
    True,
    None,
    "1",
    b"1",
    np.float32(1),
    np.ones(1),
    np.ones((1, 1)),
    torch.ones(1),
]
specs = st.tuples(
    st.integers(0, len(LEAVES) - 1), st.lists(st.sampled_from(list(WRAPPERS)), max_size=3)
)


def build_value(leaf_index, wrapper_names):
    return functools.reduce(
        lambda value, name: WRAPPERS[name](value), wrapper_names, LEAVES[leaf_index]
    )


@pytest.mark.slow
@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(specs, specs)
def test_values_share_a_checkpoint_exactly_if_they_are_equal(first, second):
    variants = [first, first, second, (second[0], first[1]), (first[0], second[1])]
    assert count_distinct(build_value(*spec) for spec in variants) == len(set(map(repr, variants)))


@pytest.mark.parametrize(
    "values",
    [
        [random.random, np.random.random, np.random.normal, np.random.seed],
        [np.mean, np.median, np.add, np.subtract, torch.add, torch.Tensor.add],
        [nn.functional.max_pool1d, nn.functional.max_pool2d],
        [PACINGS["linear"], PACINGS["quadratic"]],
        [torch.no_grad()(torch.relu), torch.no_grad()(torch.tanh)],
        [np.ma.array([1, 2], mask=mask, fill_value=2) for mask in ([0, 0], [0, 1])],
        [torch.float32, torch.float64],
    ],
)
def test_library_objects_are_distinguished(values):
    assert count_distinct(values * 2) == len(values)


def test_user_module_counts_as_a_value_and_when_imported_in_a_function(monkeypatch):
    def read_setting():
        from user_settings import SLOPE

        return SLOPE

    def iter_values(get_value):
        for slope in (1, 2, 1):
            module = types.ModuleType("user_settings")
            module.SLOPE = slope
            monkeypatch.setitem(sys.modules, "user_settings", module)
            yield get_value(module)

    assert count_distinct(iter_values(lambda module: module)) == 2
    assert count_distinct(iter_values(lambda module: read_setting)) == 2


def test_search_over_partial_optimizers_equals_one_without_checkpoints(tmp_path):
    grid = {"optimizer": [partial(torch.optim.SGD, momentum=m) for m in (0, 0.5, 0.9)]}

    def compute_scores(checkpoint_dir):
        classifier = ScheduledMLPClassifier(
            4, batch_size=2, checkpoint_dir=checkpoint_dir, **SHARED
        )
        search = GridSearchCV(classifier, grid, cv=2, scoring="neg_log_loss").fit(X, y)
        return search.cv_results_["mean_test_score"].tolist()

    expected = compute_scores(None)
    assert len(set(expected)) == 3 and compute_scores(tmp_path) == expected


def test_gradient_hooks_count():
    def build(factor):
        torch.manual_seed(0)
        module = nn.Linear(4, 3)
        module.weight.register_hook(lambda gradient: factor * gradient)
        return ScheduledNetClassifier(module)

    assert count_fits(map(build, (0, 1, 1))) == 2


def test_tokenizer_counts(tmp_path):
    def build(name, **options):
        AutoModel.from_pretrained(SAMPLE_DIRECTORY / "tiny_bert").save_pretrained(tmp_path)
        tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", name, "fig", "cat", "saw"]
        vocab = {token: i for i, token in enumerate(tokens)}
        BertTokenizer(vocab=vocab, **options).save_pretrained(tmp_path)
        return ScheduledTransformerClassifier(tmp_path)

    texts, labels = make_texts()
    cases = [("a", True), ("a", True), ("b", True), ("a", False)]
    estimators = (build(name, do_lower_case=lower) for name, lower in cases)
    assert count_fits(estimators, ([text.upper() for text in texts], labels)) == 3


def test_patch_release_keeps_a_checkpoint_and_a_minor_release_does_not(monkeypatch):
    def iter_estimators(versions):
        for version in versions:
            for name in ("torch.__version__", "sklearn.__version__", "sklearn.base.__version__"):
                monkeypatch.setattr(name, version)
            schedule = CurriculumSchedule(LogisticRegression())
            yield ScheduledNetClassifier(nn.LazyLinear, {"out_features": 3}, data_schedule=schedule)

    assert count_fits(iter_estimators(["9.1.0", "9.1.1+cpu"])) == 1
    assert count_fits(iter_estimators(["9.1.0", "9.2.0"])) == 2


def test_checkpoint_resumes_with_its_stored_config_and_preprocessing(tmp_path, monkeypatch):
    classifier = ScheduledMLPClassifier(4, checkpoint_dir=tmp_path, random_state=0, device="cpu")
    expected, config = classifier.fit(X, y).predict_proba(X), classifier.config_
    last = max(tmp_path.glob("*/*.npz"))
    assert "leitnerskl." not in repr(read_checkpoint(last)).replace("callbacks.leitnerskl_", "")
    last.unlink()
    monkeypatch.setattr("leitnerskl.data.encoding.bins.SAMPLES_PER_BIN", 1)
    monkeypatch.setattr("leitnerskl.fitting.defaults.WIDTH_DECAY", lambda ratio: 5.0)
    monkeypatch.setattr("leitnerskl.data.encoding.scaling.DEVIATION_QUANTILE", 0.1)
    np.testing.assert_array_equal(classifier.fit(X, y).predict_proba(X), expected)
    assert classifier.config_ == config


def test_load_init_state_is_refused(tmp_path):
    callbacks = [LoadInitState(Checkpoint(dirname=tmp_path))]
    with pytest.raises(ValueError, match="checkpoint_dir cannot be used with LoadInitState"):
        count_fits([ScheduledMLPClassifier(callbacks=callbacks)])
