"""ScheduledImageClassifier, on small randomly initialized models."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import peft
import pytest
import timm
import torch
import transformers
from helpers import SCHEDULE_NAMES, assert_same_predictions
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from released_objects import CrashCallback, SimulatedCrash
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV

from leitnerskl import RandomSchedule, ScheduledImageClassifier

VIT = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "patch_size": 8}
MODELS = {
    "vit": ({**VIT, "image_size": 16, "intermediate_size": 16}, "ViTImageProcessor"),
    "dinov2": ({**VIT, "image_size": 24}, "BitImageProcessor"),
    "resnet": (
        {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 2]},
        "ConvNextImageProcessor",
    ),
}
y = np.resize(["red", "green", "blue"], 48)
X = np.random.default_rng(0).integers(100, size=(len(y), 20, 28, 3), dtype=np.uint8)
X[np.arange(len(y)), :, :, np.arange(len(y)) % 3] += 120


def save_model(directory, name):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        if name not in MODELS:
            timm.models.save_for_hf(timm.create_model(name), directory, safe_serialization=True)
            return directory
        options, processor_class = MODELS[name]
        config = transformers.AutoConfig.for_model(name, **options)
        transformers.AutoModel.from_config(config).save_pretrained(directory)
    size = {"height": 16, "width": 16} if name == "vit" else {"shortest_edge": 16}
    crop = {"crop_size": {"height": 16, "width": 16}} if name == "dinov2" else {}
    getattr(transformers, processor_class)(size=size, **crop).save_pretrained(directory)
    return directory


def build_classifier(model, **params):
    defaults = {"max_epochs": 1, "random_state": 0, "device": "cpu"}
    return ScheduledImageClassifier(model, **{**defaults, **params})


def save_images(directory, images):
    paths = [directory / f"{index}.png" for index in range(len(images))]
    for path, image in zip(paths, images, strict=True):
        Image.fromarray(image).save(path)
    return paths


class CountingDataset(torch.utils.data.Dataset):
    def __init__(self):
        self.indices = []

    def __len__(self):
        return len(y)

    def __getitem__(self, index):
        self.indices.append(index)
        return Image.fromarray(X[index]), y[index]


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("vit"), "vit")


@pytest.fixture(scope="module")
def fitted(vit):
    return build_classifier(vit).fit(X, y)


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("vit", None),
        ("vit", 24),
        ("dinov2", None),
        ("resnet", 32),
        ("test_resnet", 32),
        ("test_vit", 32),
    ],
)
def test_backbone_learns_and_is_pickled_and_exported(name, size, tmp_path):
    clf = build_classifier(save_model(tmp_path / "in", name), image_size=size, freeze_layers=1)
    assert clf.set_params(max_epochs=12, lr=0.003).fit(X, y).score(X, y) > 0.9
    assert not next(clf.net_.module_.parameters()).requires_grad
    assert_same_predictions(pickle.loads(pickle.dumps(clf)), clf, X)

    clf.save_pretrained(tmp_path / "out")
    pipeline = transformers.pipeline("image-classification", str(tmp_path / "out"), device="cpu")
    outputs = pipeline(list(map(Image.fromarray, X[:6])), batch_size=4)
    scores = pd.DataFrame([{each["label"]: each["score"] for each in output} for output in outputs])
    assert_allclose(scores[clf.classes_], clf.predict_proba(X[:6]), atol=1e-5)
    reloaded = build_classifier(tmp_path / "out", lr=1e-9).fit(X, y)
    assert_array_equal(reloaded.predict(X), clf.predict(X))


CONTAINERS = {
    "paths": lambda directory: save_images(directory, X),
    "strings": lambda directory: np.array(list(map(str, save_images(directory, X)))),
    "series": lambda directory: pd.Series(save_images(directory, X), index=range(48, 0, -1)),
    "frame": lambda directory: pd.DataFrame({"path": save_images(directory, X)}),
    "pil": lambda _: list(map(Image.fromarray, X)),
    "rgba": lambda _: [Image.fromarray(each).convert("RGBA") for each in X],
    "arrays": lambda _: list(X),
    "floats": lambda _: X / 255,
    "integers": lambda _: X.astype(int),
    "channels first": lambda _: torch.from_numpy(X).permute(0, 3, 1, 2),
    "dataset": lambda _: CountingDataset(),
    "records": lambda _: [{"label": 0, "image": each} for each in X],
}


@pytest.mark.parametrize("build_container", CONTAINERS.values(), ids=CONTAINERS)
def test_every_container_gives_the_same_model(vit, fitted, build_container, tmp_path):
    images = build_container(tmp_path)
    assert_array_equal(
        build_classifier(vit).fit(images, y).predict_proba(images), fitted.predict_proba(X)
    )


def test_grey_16_bit_palette_and_rotated_files_equal_their_rgb_form(fitted, tmp_path):
    grey, exif = X[0, :, :, 0], Image.Exif()
    exif[0x0112] = 6
    palette = Image.fromarray(X[0]).quantize(16)
    Image.fromarray(grey).save(tmp_path / "0.png")
    Image.fromarray(257 * grey.astype(np.uint16)).save(tmp_path / "1.png")
    Image.fromarray(np.rot90(X[0])).save(tmp_path / "2.png", exif=exif)
    palette.save(tmp_path / "3.png", transparency=bytes([255] * 16))
    expected = [np.dstack([grey] * 3), np.dstack([grey] * 3), X[0], palette.convert("RGB")]
    assert_array_equal(
        fitted.predict_proba(sorted(tmp_path.iterdir())), fitted.predict_proba(expected)
    )


def test_images_may_have_mixed_sizes(vit):
    images = [each[: 1 + index % 20, : 28 - index % 9] for index, each in enumerate(X)]
    images = [Image.fromarray(each) for each in images]
    clf = build_classifier(vit).fit(images, y)
    assert_allclose(clf.predict_proba(images)[:1], clf.predict_proba(images[:1]), atol=1e-6)


@pytest.mark.parametrize("num_workers", [0, 1])
@pytest.mark.parametrize("length", [None, 0, 200])
def test_missing_empty_or_truncated_file_is_named(vit, length, num_workers, tmp_path):
    paths = save_images(tmp_path, X)
    content = paths[37].read_bytes()
    paths[37].unlink() if length is None else paths[37].write_bytes(content[:length])
    with pytest.raises(OSError, match=r"37\.png"):
        build_classifier(vit, num_workers=num_workers).fit(paths, y)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ("a.png", "list of images"),
        ([], "no samples"),
        ([X[0], None], "row 1"),
        (X.reshape(len(X), -1), "shape"),
        (X - 128.0, "from 0 to 1"),
        (np.zeros((2, 8, 8, 5), np.uint8), "channels"),
        (["http://localhost/a.png"], "no file"),
    ],
)
def test_invalid_images_are_rejected(fitted, images, message):
    with pytest.raises((TypeError, ValueError, OSError), match=message):
        fitted.predict(images)


def test_unusable_image_size_is_named(vit):
    with pytest.raises(ValueError, match="image_size=4"):
        build_classifier(vit, image_size=4).fit(X, y)


def test_only_selected_images_are_loaded(vit):
    dataset = CountingDataset()
    clf = build_classifier(vit, data_schedule=RandomSchedule(0.25), max_epochs=2).fit(dataset, y)
    n_visits = np.bincount(dataset.indices, minlength=len(y))
    assert n_visits.tolist() == clf.sample_report()["n_reviews"].tolist() and n_visits.sum() == 24


def test_memory_does_not_grow_with_the_number_of_files(fitted, tmp_path):
    (path,), peaks = save_images(tmp_path, [np.tile(X[0], (8, 8, 1))]), []
    for n_files in (64, 512):
        tracemalloc.start()
        fitted.predict([path] * n_files)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


def test_augmentation_applies_to_training_only(vit, fitted):
    clf = build_classifier(vit).fit(X, y, X_val=X, y_val=y)
    assert clf.history_[-1, "valid_loss"] == pytest.approx(
        log_loss(y, clf.predict_proba(X)), rel=1e-5
    )
    unaugmented = build_classifier(vit, augment=False).fit(X, y)
    assert not np.allclose(unaugmented.predict_proba(X), fitted.predict_proba(X), atol=1e-6)


def test_workers_do_not_change_the_model(vit, fitted):
    assert_same_predictions(build_classifier(vit, num_workers=2).fit(X, y), fitted, X)


@pytest.mark.slow
@pytest.mark.parametrize("schedule", SCHEDULE_NAMES)
def test_grid_search_runs_each_schedule_on_paths(vit, schedule, tmp_path):
    clf = build_classifier(vit, max_epochs=8, lr=0.003, validation_fraction=0.2)
    search = GridSearchCV(clf, {"data_schedule": [schedule]}, cv=2, error_score="raise")
    assert search.fit(save_images(tmp_path, X), y).best_score_ > 0.8


def test_checkpoint_resumes_exactly_and_notices_a_changed_file(vit, tmp_path, monkeypatch):
    paths, directory = save_images(tmp_path, X), tmp_path / "checkpoints"
    clf = build_classifier(vit, max_epochs=3, callbacks=[CrashCallback()], checkpoint_dir=directory)
    with monkeypatch.context() as patch:
        patch.setenv("CRASH_IN_EPOCH", "2")
        with pytest.raises(SimulatedCrash):
            clf.fit(paths, y)
    clf.set_params(num_workers=1).fit(paths, y)
    assert_same_predictions(clf, build_classifier(vit, max_epochs=3).fit(X, y), X)
    assert len(list(directory.iterdir())) == 1
    Image.fromarray(X[0]).save(paths[20])
    clf.fit(paths, y)
    assert len(list(directory.iterdir())) == 2


def test_loaded_model_equals_its_directory(vit, fitted):
    loaded = build_classifier(transformers.AutoModel.from_pretrained(vit)).fit(X, y)
    assert_same_predictions(loaded, fitted, X)


def test_lora_trains_and_continues(vit):
    config = peft.LoraConfig(target_modules="all-linear")
    clf = build_classifier(vit, peft_config=config, lr=0.01, max_epochs=8).fit(X, y)
    trained = [name for name, each in clf.net_.module_.named_parameters() if each.requires_grad]
    assert all("lora_" in name or name.startswith("classifier") for name in trained)
    assert pickle.loads(pickle.dumps(clf)).partial_fit(X, y).score(X, y) > 0.9


@pytest.mark.network
@pytest.mark.slow
@pytest.mark.statistical
@pytest.mark.parametrize("model", ["facebook/dinov2-small", "timm/resnet18.a1_in1k"])
def test_defaults_learn_with_a_pretrained_model(model):
    digits, labels = load_digits(n_class=3, return_X_y=True)
    images = digits.reshape(-1, 8, 8) / 16
    clf = ScheduledImageClassifier(model, image_size=42, max_epochs=4, random_state=0)
    assert clf.fit(images[:200], labels[:200]).score(images[200:], labels[200:]) > 0.85


@pytest.mark.network
@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [2, 3])
def test_backbone_is_frozen_only_where_its_features_suffice(n_classes):
    is_kept = np.arange(len(y)) % 3 < n_classes
    images, labels = X[is_kept], y[is_kept]
    clf = ScheduledImageClassifier("timm/resnet18.a1_in1k", image_size=32, random_state=0)
    assert clf.fit(images, labels).score(images, labels) == 1 and clf.n_iter_ == 1
    original = transformers.AutoModelForImageClassification.from_pretrained(clf.model).state_dict()
    state = clf.net_.module_.state_dict()
    assert all(torch.equal(state[name].cpu(), original[name]) for name in list(state)[:-2])
    assert clf.partial_fit(images, labels).config_.freeze_layers == 3
    noise = np.random.default_rng(0).permutation(labels)
    assert clf.set_params(max_epochs=1).fit(images, noise).config_.freeze_layers == 3


def test_multilabel_images_train_and_export(tmp_path):
    targets = np.column_stack([y != "red", y != "green"])
    clf = build_classifier(save_model(tmp_path / "source", "resnet"), max_epochs=12, lr=0.02)
    assert clf.fit(X, targets).score(X, targets) > 0.9
    clf.save_pretrained(tmp_path / "saved")
    pipeline = transformers.pipeline("image-classification", str(tmp_path / "saved"))
    scores = {each["label"]: each["score"] for each in pipeline(Image.fromarray(X[2]))}
    assert_allclose([scores["0"], scores["1"]], clf.predict_proba(X[2:3])[0], atol=1e-4)


@pytest.mark.network
def test_probe_does_not_replace_a_saved_head_with_the_same_labels(tmp_path):
    clf = ScheduledImageClassifier("timm/resnet18.a1_in1k", image_size=32, random_state=0)
    clf.fit(X, y).save_pretrained(tmp_path)
    expected = clf.net_.module_.timm_model.fc.weight
    swapped = np.roll(y, 1)  # A new probe would fit these labels as well.
    clf.set_params(model=tmp_path, max_epochs=1, lr_schedule=lambda progress: 0).fit(X, swapped)
    assert torch.equal(clf.net_.module_.timm_model.fc.weight, expected)
