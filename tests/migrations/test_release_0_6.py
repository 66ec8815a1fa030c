"""Pickles and interrupted checkpoints that release 0.6 wrote."""

import json
import pickle
import shutil
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from released_cases_0_6 import SAMPLE_DIRECTORY, build_cases, compute_outputs
from released_objects import INTERRUPTED_EPOCH, SimulatedCrash
from sklearn.base import clone
from sklearn.exceptions import InconsistentVersionWarning

CASES = sorted(path.name for path in (SAMPLE_DIRECTORY / "checkpoints").iterdir())
# Pickles of other kinds, and the case whose data they were fitted on.
OTHER_PICKLES = {"inner_net": "mlp", "mixin": "mlp", "partial_fit": "mlp_frame"}


@pytest.fixture(autouse=True)
def use_released_environment(monkeypatch):
    monkeypatch.chdir(SAMPLE_DIRECTORY)
    for name, version in json.loads((SAMPLE_DIRECTORY / "versions.json").read_text()).items():
        monkeypatch.setattr(__import__(name), "__version__", version)


def load_sample(name):
    with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
        return pickle.loads((SAMPLE_DIRECTORY / "pickles" / f"{name}.pkl").read_bytes())


def copy_checkpoint(name, directory):
    """Return the copied file, and the estimator, X and y of the call that wrote it."""
    shutil.copytree(SAMPLE_DIRECTORY / "checkpoints" / name, directory, dirs_exist_ok=True)
    (file,) = directory.glob("*/*.npz")
    return file, *build_cases(directory)[name]


def assert_matches_uninterrupted_fit(name, estimator, X):
    # Whitening amplifies the rounding differences between CPUs.
    assert_allclose(compute_outputs(estimator, X), load_sample(name)["outputs"], atol=3e-3)


@pytest.mark.parametrize("name", [*CASES, *OTHER_PICKLES])
def test_pickle_predicts_the_same_also_after_another_round_trip(name):
    sample, X = load_sample(name), build_cases(None)[OTHER_PICKLES.get(name, name)][1]
    for estimator in sample["estimator"], pickle.loads(pickle.dumps(sample["estimator"])):
        assert_allclose(compute_outputs(estimator, X), sample["outputs"], atol=1e-4)
        if "label_quality" in sample:
            actual = estimator.sample_report()["label_quality"].to_numpy(float)
            assert_allclose(actual, sample["label_quality"], atol=1e-6)


@pytest.mark.parametrize("name", [*CASES, "partial_fit"])
def test_pickle_continues_training_and_clones(name):
    sample, (_, X, y) = load_sample(name), build_cases(None)[OTHER_PICKLES.get(name, name)]
    estimator, expected = sample["estimator"], sample["outputs"]
    n_epochs = len(estimator.history_)
    assert len(estimator.partial_fit(X, y).history_) == n_epochs + 1
    assert not np.allclose(compute_outputs(estimator, X), expected, atol=1e-4)
    assert compute_outputs(clone(estimator).fit(X, y), X).shape == expected.shape


# The other cases have batch normalization, or so few samples that the MLP revises its scaling.
@pytest.mark.parametrize("name", ["mlp_frame", "mlp_regression", "text_frozen", "text_lora"])
def test_continued_training_starts_from_the_stored_model(name):
    sample, (_, X, y) = load_sample(name), build_cases(None)[name]
    estimator = sample["estimator"].set_params(lr=1e-9).partial_fit(X, y)
    assert_allclose(compute_outputs(estimator, X), sample["outputs"], atol=1e-3)


# The probe's weights are part of the fingerprint, and are rounded differently on other CPUs.
@pytest.mark.parametrize("name", sorted(set(CASES) - {"image_probe"}))
def test_checkpoint_resumes_by_the_same_call(name, tmp_path, monkeypatch, get_start_epochs):
    file, estimator, X, y = copy_checkpoint(name, tmp_path)
    content = file.read_bytes()
    with monkeypatch.context() as patch:
        patch.setenv("CRASH_IN_EPOCH", str(INTERRUPTED_EPOCH + 1))
        with pytest.raises(SimulatedCrash):
            estimator.fit(X, y)
    assert_matches_uninterrupted_fit(name, estimator.fit(X, y), X)
    assert get_start_epochs() == [INTERRUPTED_EPOCH - 1, INTERRUPTED_EPOCH]
    assert file.read_bytes() == content


@pytest.mark.parametrize("name", ["image_probe", "text_lora"])
def test_unidentified_checkpoint_is_named_and_resumes_in_one_step(
    name, tmp_path, monkeypatch, get_start_epochs
):
    file, estimator, X, y = copy_checkpoint(name, tmp_path)
    monkeypatch.setattr("torch.__version__", "99.0.0")
    with pytest.warns(UserWarning, match=f"0.6.*{file.parent.name}.*as checkpoint_dir"):
        estimator.fit(X, y)
    estimator.set_params(checkpoint_dir=file.parent).fit(X, y)
    assert_matches_uninterrupted_fit(name, estimator, X)
    assert get_start_epochs() == [0, INTERRUPTED_EPOCH - 1]


def test_fit_on_other_data_does_not_take_the_checkpoint(tmp_path, get_start_epochs):
    _, estimator, X, y = copy_checkpoint("net", tmp_path)
    estimator.fit(X + 1, y)
    assert get_start_epochs() == [0]
