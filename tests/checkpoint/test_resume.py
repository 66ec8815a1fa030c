"""Resuming from checkpoint_dir within one process. test_kill.py covers killed processes."""

import errno
import json
import os
import random
import signal
import threading
import tracemalloc
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from skorch.callbacks import (
    Callback,
    Checkpoint,
    EarlyStopping,
    EpochScoring,
    Freezer,
    LRScheduler,
    PrintLog,
    ProgressBar,
)
from torch import nn
from torch.optim.lr_scheduler import MultiStepLR, OneCycleLR

from leitnerskl import (
    BaseSchedule,
    CurriculumSchedule,
    ElasticWeightConsolidation,
    LeitnerSchedule,
    ScheduledMLPClassifier,
    ScheduledNetClassifier,
)
from leitnerskl.checkpoint.file_format import read_checkpoint

X, y = load_digits(return_X_y=True)
X, y = X[:300] / 16, np.where(np.arange(300) % 4, y[:300], y[300:600])


class InjectedError(Exception):
    pass


class FaultInjector(Callback):
    """Reads its epoch from the environment, which is not part of a fit's fingerprint."""

    def on_batch_end(self, net, **kwargs):
        if str(len(net.history)) == os.environ.get("FAIL_IN_EPOCH"):
            raise InjectedError


def fit_until_error(clf, epoch, *data):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(InjectedError):  # noqa: PT012
        patch.setenv("FAIL_IN_EPOCH", str(epoch))
        clf.fit(*(data or (X, y)))


def build_classifier(directory, module=None, callbacks=(), **params):
    params = {"max_epochs": 6, "batch_size": 16, "lr": 0.02, "random_state": 0, **params}
    params.update(checkpoint_dir=directory, callbacks=[FaultInjector(), *callbacks])
    if module is None:
        return ScheduledMLPClassifier(**{"hidden_layer_sizes": 32, "dropout": 0.1, **params})
    return ScheduledNetClassifier(module, **params)


def list_files(directory):
    return sorted(path for path in directory.rglob("*") if path.is_file())


def assert_same_fit(actual, expected):
    state_dicts = (clf.net_.module_.state_dict() for clf in (actual, expected))
    torch.testing.assert_close(*state_dicts, rtol=0, atol=0)
    histories = (
        [{**record, "seconds": 0} for record in clf.history_] for clf in (actual, expected)
    )
    assert next(histories) == next(histories)
    assert actual.n_passes_ == expected.n_passes_
    for name, value in vars(expected.data_schedule_).items():
        if name.endswith("_"):
            np.testing.assert_array_equal(getattr(actual.data_schedule_, name), value, strict=True)
    pd.testing.assert_frame_equal(
        actual.sample_report(), expected.sample_report(), check_exact=True
    )


class StatefulModule(nn.Module):
    """Has every kind of mutable state, and draws from all three global generators."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.LazyLinear(16), nn.BatchNorm1d(16), nn.Linear(16, 10))
        self.register_buffer("drift", torch.zeros(1, dtype=torch.bfloat16), persistent=False)
        self.recurrent = nn.GRU(8, 8, batch_first=True)
        self.n_steps = 0

    def train(self, mode=True):
        self.activation = nn.functional.relu if mode else torch.relu
        return super().train(mode)

    def forward(self, x):
        if self.training:
            self.n_steps += 1
            self.drift += 0.01
            x = x + (random.random() + np.random.rand() + torch.rand(())) / self.n_steps
        steps, _ = self.recurrent((x + self.drift).view(-1, 8, 8))
        return self.layers(self.activation(steps[:, -1]))


class ParameterAverage(Callback):
    def on_train_begin(self, net, **kwargs):
        self.net_, self.sum_ = net, nn.Linear(10, 1)

    def on_epoch_end(self, net, **kwargs):
        self.sum_.weight.data += net.module_.bias_1.data

    def on_train_end(self, net, **kwargs):
        net.module_.bias_1.data = self.sum_.weight.data[0] / len(net.history)


LONG_FIT_PARAMS = {"max_epochs": 60, "lr": 0.05}
CASES = {
    **{name: {"data_schedule": name} for name in ("leitner", "none", "infobatch", "random")},
    "rbf": {"data_schedule": "rbf", "validation_fraction": 0.2},
    "classic": {"data_schedule": LeitnerSchedule.classic(3), "optimizer": "sgd"},
    "leeches": {"data_schedule": LeitnerSchedule(rest_leeches=True), "class_weight": "balanced"},
    "teacher": {"data_schedule": CurriculumSchedule(LogisticRegression(), full_at=0.9)},
    "self-paced": {"data_schedule": CurriculumSchedule("self_paced", lambda t: t**2, full_at=0.9)},
    "budget": {"max_epochs": None, "max_passes": 4.5, "lr_schedule": lambda t: 1 - t},
    "stopping": {"early_stopping": True, "patience": 4, **LONG_FIT_PARAMS},
    "skorch stopping": {
        "callbacks": [EarlyStopping(patience=4, load_best=True)],
        **LONG_FIT_PARAMS,
    },
    "one cycle": {
        "callbacks": [LRScheduler(OneCycleLR, max_lr=0.05, total_steps=99, step_every="batch")]
    },
    "steps": {"callbacks": [LRScheduler(MultiStepLR, milestones=[2, 5]), Freezer("*_0", at=2)]},
    "plateau": {"callbacks": [LRScheduler("ReduceLROnPlateau", "valid_loss", patience=1)]},
    "scores": {"callbacks": [EpochScoring("f1_macro"), PrintLog(), ProgressBar()], "verbose": True},
    "ewc": {"callbacks": [ElasticWeightConsolidation(n_rows=4)]},
    "custom callback": {"callbacks": [ParameterAverage()]},
    "custom module": {
        "module": StatefulModule,
        "optimizer": partial(torch.optim.RMSprop, momentum=0.5),
    },
}


@pytest.mark.parametrize("params", CASES.values(), ids=CASES)
def test_resumed_and_completed_fits_match_uninterrupted_fit(tmp_path, get_start_epochs, params):
    expected = build_classifier(None, **params).fit(X, y)
    last = expected.n_iter_
    for epoch in (3, last):
        fit_until_error(build_classifier(tmp_path, **params), epoch)
    resumed = build_classifier(tmp_path, **params).fit(X, y)
    assert_same_fit(resumed, expected)
    assert resumed.fit(X, y).history_ == build_classifier(tmp_path, **params).fit(X, y).history_
    assert_same_fit(resumed, expected)
    assert get_start_epochs() == [0, 2, last - 1, last, last]
    assert len(list_files(tmp_path)) == 2


def test_resume_with_skorch_checkpoint_callback(tmp_path):
    checkpoint = Checkpoint(dirname=str(tmp_path / "best"), load_best=True, f_pickle="net.pkl")
    params = {"callbacks": [checkpoint], "max_epochs": 12, "lr": 0.05}
    fit_until_error(build_classifier(tmp_path, **params), 12)
    assert_same_fit(
        build_classifier(tmp_path, **params).fit(X, y), build_classifier(None, **params).fit(X, y)
    )


def test_warm_start_has_separate_checkpoints(tmp_path, get_start_epochs):
    expected = build_classifier(None, warm_start=True).fit(X, y).fit(X, y)
    # net.history continues across warm starts, so epoch 10 is the second fit's fourth.
    fit_until_error(build_classifier(tmp_path, warm_start=True).fit(X, y), 10)
    assert_same_fit(build_classifier(tmp_path, warm_start=True).fit(X, y).fit(X, y), expected)
    assert get_start_epochs() == [0, 0, 6, 3]


def score_and_print(X, y):
    print("scored")
    return X.sum(axis=1)


def test_difficulty_scorer_is_not_called_on_resume(tmp_path, capsys):
    clf = build_classifier(tmp_path, data_schedule=CurriculumSchedule(score_and_print))
    fit_until_error(clf, 2)
    clf.fit(X, y)
    assert capsys.readouterr().out == "scored\n"


class AugmentedDataset(torch.utils.data.Dataset):
    def __init__(self, file, noise=np.random.normal):
        self.file, self.noise = file, noise

    def __len__(self):
        return 60

    def __getitem__(self, index):
        return np.fromfile(self.file, count=64, offset=index * 64 * 8) + self.noise(size=64) / 10


def test_dataset_resumes_unless_its_files_change(tmp_path, get_start_epochs):
    X.tofile(file := tmp_path / "images")
    data, module = (AugmentedDataset(file), y[:60]), nn.Linear(64, 10)
    fit_until_error(build_classifier(tmp_path, module), 3, *data)
    assert_same_fit(
        build_classifier(tmp_path, module).fit(*data), build_classifier(None, module).fit(*data)
    )
    change_last_value(X[:60]).tofile(file)
    build_classifier(tmp_path, module).fit(*data)
    assert get_start_epochs() == [0, 2, 0]


def change_last_value(array):
    array = array.copy()
    array.flat[-1] = 1 - min(1, array.flat[-1])
    return array


def test_different_data_or_parameters_never_resume(tmp_path, get_start_epochs):
    ramp = np.linspace(1, 2, 300)
    for data in [
        (X, y),
        (change_last_value(X), y),
        (X, change_last_value(y)),
        (X, y + 1),
        (X, y, ramp),
        (X, y, ramp[::-1]),
        (X, y, None, ramp),
        (sparse.csr_array(X), y),
        (sparse.csr_array(change_last_value(X)), y),
    ]:
        build_classifier(tmp_path, max_epochs=1).fit(*data)
    for params in [
        {"random_state": 1},
        {"lr": 0.021},
        {"max_epochs": 2},
        {"activation": "tanh"},
        {"data_schedule__n_boxes": 3},
        {"data_schedule__n_boxes": 4},
        {"criterion": nn.CrossEntropyLoss(label_smoothing=0.1)},
        {"criterion": nn.CrossEntropyLoss(label_smoothing=0.2)},
        {"lr_schedule": lambda t: 1 - t},
        {"lr_schedule": lambda t: 1 + t},
        *({"lr_schedule": (lambda factor: lambda t: factor)(k)} for k in (1, 2)),
        {"callbacks": [EarlyStopping(patience=2)]},
        {"callbacks": [EarlyStopping(patience=3)]},
    ]:
        build_classifier(tmp_path, max_epochs=1).set_params(**params).fit(X, y)
    assert get_start_epochs() == [0] * 23
    build_classifier(tmp_path, max_epochs=1, verbose=True).fit(pd.DataFrame(X), list(y))
    assert get_start_epochs()[-1] == 1


SOURCE = """
import functools, torch
SLOPE = 0.1
def squash(x):
    return torch.nn.functional.leaky_relu(x, SLOPE)
class Base(torch.nn.Module):
    GAIN = 1.5
    @property
    def shift(self):
        return 2.5
    @staticmethod
    @functools.cache
    def offset():
        return 3.5
class Model(Base):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(64, 10)
        self.layer.register_forward_hook(lambda layer, x, out: out * 4.5)
    def forward(self, x):
        return self.layer(squash(x) * self.GAIN + self.shift + self.offset())
"""


def test_fingerprint_covers_module_code_and_initial_parameters(tmp_path, get_start_epochs):
    def compile_module_class(source):
        exec(source, names := {"__name__": "script"})
        return names["Model"]

    edits = [("0.1", "0.2"), ("leaky_relu", "elu"), (") * self", ") + self")]
    edits += [(number, "9.5") for number in ("1.5", "2.5", "3.5", "4.5")]
    modules = [compile_module_class(SOURCE.replace(*edit)) for edit in [("", ""), *edits]]
    for module in [*modules, nn.Linear(64, 10), nn.Linear(64, 10)]:
        build_classifier(tmp_path, module, max_epochs=1).fit(X, y)
    build_classifier(tmp_path, compile_module_class(f"# A comment.\n{SOURCE}"), max_epochs=1).fit(
        X, y
    )
    assert get_start_epochs() == [0] * 10 + [1]


ANNOTATED_SOURCE = """
from dataclasses import dataclass
from torch import nn
lazy import math

SCALES = frozendict(output=1.5)

@dataclass
class Settings:
    shift: float = 2.5

class Model(nn.Linear):
    settings: Settings = Settings()

    def __init__(self):
        super().__init__(64, 10)

    def forward(self, x):
        return super().forward(x) * math.sqrt(SCALES["output"]) + self.settings.shift
"""


def test_fingerprint_covers_lazy_import_targets_and_ignores_annotation_line_numbers(
    tmp_path, get_start_epochs
):
    def fit_twice(source):
        exec(source, names := {"__name__": __name__})
        for _ in range(2):  # The first fit resolves the import.
            build_classifier(tmp_path, names["Model"], max_epochs=1).fit(X, y)

    for edit in [("", ""), ("import math", "import numpy as math"), ("1.5", "9.5"), ("2.5", "9.5")]:
        fit_twice(ANNOTATED_SOURCE.replace(*edit))
    fit_twice(f"# A comment.\n{ANNOTATED_SOURCE}")
    assert get_start_epochs() == [0, 1] * 4 + [1, 1]


def test_memmap_is_not_copied(tmp_path):
    np.save(tmp_path / "X.npy", np.ones((4000, 1000), dtype=np.float32))
    data = np.load(tmp_path / "X.npy", mmap_mode="r")
    clf = build_classifier(tmp_path, nn.Linear(1000, 2), max_passes=0.01)
    clf.fit(data[:10], np.arange(10) % 2)
    tracemalloc.start()
    clf.fit(data, np.arange(4000) % 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < data.nbytes / 3


def test_repeated_search_trains_only_remaining_epochs(tmp_path, get_start_epochs):
    grid = {"max_epochs": [2, 4]}
    fit_until_error(GridSearchCV(build_classifier(tmp_path), grid, cv=2, error_score="raise"), 4)
    results = [
        GridSearchCV(build_classifier(directory), grid, cv=2, refit=False)
        .fit(X, y)
        .cv_results_["mean_test_score"]
        for directory in (tmp_path, None)
    ]
    assert get_start_epochs() == [0, 0, 0, 2, 2, 3, 0]
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("concurrent_last_epoch", [2, 3, 6])
def test_identical_concurrent_fit_during_write_is_safe(
    tmp_path, monkeypatch, concurrent_last_epoch
):
    def run_concurrent_fit_at_second_write(descriptor):
        fsync_calls.append(descriptor)
        if len(fsync_calls) == 2 and concurrent_last_epoch < 6:
            fit_until_error(build_classifier(tmp_path), concurrent_last_epoch + 1)
        elif len(fsync_calls) == 2:
            assert_same_fit(build_classifier(tmp_path).fit(X, y), expected)

    fsync_calls, expected = [], build_classifier(None).fit(X, y)
    monkeypatch.setattr(os, "fsync", run_concurrent_fit_at_second_write)
    assert_same_fit(build_classifier(tmp_path).fit(X, y), expected)
    assert len(fsync_calls) > 2
    assert [path.name for path in list_files(tmp_path)] == [
        "epoch-0000005.npz",
        "epoch-0000006.npz",
    ]


def test_unrelated_files_are_not_modified(tmp_path):
    fit_until_error(build_classifier(tmp_path), 2)
    (directory,) = tmp_path.iterdir()
    names = ["epoch-0000001.npz.bak", "epoch-1.npz", "notes.partial", "../epoch-0000001.npz"]
    for name in names:
        (directory / name).write_text("user data")
    (stale := directory / f"epoch-0000002.{'a' * 32}.partial").write_text("half a checkpoint")
    build_classifier(tmp_path).fit(X, y)
    assert all((directory / name).read_text() == "user data" for name in names)
    assert not stale.exists()


def test_corrupted_checkpoint_raises_or_loads_unchanged(tmp_path, get_start_epochs):
    fit_until_error(clf := build_classifier(tmp_path), 4)
    before, last = list_files(tmp_path)
    last_bytes, previous_bytes, state = (
        last.read_bytes(),
        before.read_bytes(),
        read_checkpoint(last),
    )
    for corrupted in (
        b"",
        last_bytes[:100],
        last_bytes[:-1],
        last_bytes[:5000] + bytes(50) + last_bytes[5050:],
    ):
        last.write_bytes(corrupted)
        with pytest.raises(ValueError, match=f"{last.name} is damaged"):
            clf.fit(X, y)
        assert before.read_bytes() == previous_bytes and last.read_bytes() == corrupted
    # The zip archive's central directory is at the end.
    for offset in np.random.default_rng(0).integers(len(last_bytes) - 2000, len(last_bytes), 40):
        last.write_bytes(
            last_bytes[:offset] + bytes([last_bytes[offset] ^ 255]) + last_bytes[offset + 1 :]
        )
        try:
            assert repr(read_checkpoint(last)) == repr(state)
        except ValueError as error:
            assert "is damaged" in str(error)  # noqa: PT017
    last.unlink()
    assert_same_fit(clf.fit(X, y), build_classifier(None).fit(X, y))
    assert get_start_epochs()[-1] == 2


def test_failed_write_keeps_last_complete_checkpoint(tmp_path, get_start_epochs):
    resource = pytest.importorskip("resource")
    fit_until_error(clf := build_classifier(tmp_path), 3)
    before = {path: path.read_bytes() for path in list_files(tmp_path)}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(OSError, match="Cannot write to checkpoint_dir") as caught:
            clf.fit(X, y)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG
    assert {path: path.read_bytes() for path in list_files(tmp_path)} == before
    assert_same_fit(clf.fit(X, y), build_classifier(None).fit(X, y))
    assert get_start_epochs() == [0, 2, 2]


def test_checkpoint_dir_that_is_a_file_is_rejected(tmp_path):
    (file := tmp_path / "file").write_text("user data")
    with pytest.raises(OSError, match="checkpoint_dir"):
        build_classifier(file).fit(X, y)
    assert file.read_text() == "user data"


class TouchOnUnpickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def replace_member(path, name, write):
    with zipfile.ZipFile(path) as archive:
        members = {other: archive.read(other) for other in archive.namelist() if other != name}
    with zipfile.ZipFile(path, "w") as archive:
        for other, content in members.items():
            archive.writestr(other, content)
        with archive.open(name, "w") as member:
            write(member)


def test_loading_rejects_pickled_objects_and_newer_formats(tmp_path):
    fit_until_error(clf := build_classifier(tmp_path), 2)
    (file,) = list_files(tmp_path)
    replace_member(
        file, "0.npy", lambda f: np.save(f, np.array([TouchOnUnpickle(tmp_path / "ran")]))
    )
    with pytest.raises(ValueError, match="damaged"):
        clf.fit(X, y)
    assert not (tmp_path / "ran").exists()
    replace_member(file, "checkpoint.json", lambda f: f.write(json.dumps({"format": 99}).encode()))
    with pytest.raises(ValueError, match="has format 99"):
        clf.fit(X, y)


def test_checkpoint_of_another_fit_is_rejected(tmp_path):
    fit_until_error(clf := build_classifier(tmp_path), 2)
    (file,) = list_files(tmp_path)
    fit_until_error(build_classifier(tmp_path / "other", lr=0.01), 2)
    file.write_bytes(list_files(tmp_path / "other")[0].read_bytes())
    with pytest.raises(ValueError, match="belongs to another fit"):
        clf.fit(X, y)


class HoldValue(Callback):
    def __init__(self, value):
        self.value = value


class StoreDataFrame(Callback):
    def on_epoch_end(self, net, **kwargs):
        self.table_ = pd.DataFrame({"epoch": [len(net.history)]})


class ObjectStateSchedule(BaseSchedule):
    def start(self, data, rng):
        self.notes_ = np.array([None])

    def select(self, clock, rng):
        return np.arange(clock.n_rows), None


def build_module_with_generator():
    module = nn.Linear(64, 10)
    module.rng = np.random.default_rng(0)
    return module


@pytest.mark.parametrize(
    ("params", "reason"),
    [
        ({"random_state": None}, "integer random_state"),
        ({"random_state": np.random.RandomState(0)}, "integer random_state"),
        ({"callbacks": [HoldValue(threading.Lock())]}, "callback HoldValue.*lock"),
        ({"callbacks": [StoreDataFrame()]}, "StoreDataFrame's attribute table_.*DataFrame"),
        ({"module": build_module_with_generator()}, "the module.*generator of its own"),
        ({"data_schedule": ObjectStateSchedule()}, "data_schedule's attribute notes_"),
    ],
)
def test_unsupported_state_is_rejected_with_reason(tmp_path, params, reason):
    with pytest.raises(ValueError, match=f"checkpoint_dir.*{reason}"):
        build_classifier(tmp_path, **params).fit(X, y)
    assert not list_files(tmp_path)


def test_dataset_with_private_generator_is_rejected(tmp_path):
    X.tofile(file := tmp_path / "images")
    with pytest.raises(ValueError, match="differ under the same seed"):
        build_classifier(tmp_path, nn.Linear(64, 10)).fit(
            AugmentedDataset(file, np.random.default_rng(0).normal), y[:60]
        )


def build_memorizing_classifier(directory):
    return build_classifier(directory, hidden_layer_sizes=64, max_epochs=12, batch_size="auto")


NOISE = np.random.default_rng(0).normal(size=(1500, 30)), np.arange(1500) % 2


def test_increased_weight_decay_is_resumed(tmp_path):
    fit_until_error(build_memorizing_classifier(tmp_path), 8, *NOISE)
    expected = build_memorizing_classifier(None).fit(*NOISE)
    assert expected.history_[7, "weight_decay"] > expected.history_[0, "weight_decay"]
    assert_same_fit(build_memorizing_classifier(tmp_path).fit(*NOISE), expected)


def test_damped_mixed_precision_fit_is_resumed(tmp_path, get_start_epochs):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(5000, 300)).astype(np.float32)
    data = features, features[:, :3].argmax(axis=1)
    params = {"hidden_layer_sizes": 128, "batch_size": 256, "mixed_precision": True}
    fit_until_error(build_classifier(tmp_path, **params), 4, *data)
    assert_same_fit(
        build_classifier(tmp_path, **params).fit(*data), build_classifier(None, **params).fit(*data)
    )
    assert get_start_epochs() == [0, 3]


def test_default_optimizer_does_not_resume_adamw_fit(tmp_path, get_start_epochs):
    build_classifier(tmp_path, optimizer="adamw").fit(X, y)
    assert_same_fit(build_classifier(tmp_path).fit(X, y), build_classifier(None).fit(X, y))
    assert get_start_epochs() == [0, 0]
