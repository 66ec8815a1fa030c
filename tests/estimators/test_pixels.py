"""The model sees the whole picture as a viewer shows it."""

import pickle

import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose
from PIL import Image

from tests.estimators.test_image import X, build_classifier, save_images, save_model, y

GRAY = X[..., 0]
MASKS = np.zeros((48, 16, 16), dtype=bool)
MASKS[0::2, 5:9], MASKS[1::2, :, 5:9] = True, True


class ListDataset(torch.utils.data.Dataset):
    def __init__(self, items):
        self.items = items

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.items[index]


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("vit"), "vit")


@pytest.fixture(scope="module")
def fitted(vit):
    return build_classifier(vit).fit(X, y)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize(("ink", "paper"), [(0, 255), (255, 0)])
def test_drawing_on_transparency_equals_one_on_paper(fitted, mode, ink, paper, tmp_path):
    pixels = np.dstack([np.full((16, 16, 3), ink), 255 * MASKS[0]]).astype(np.uint8)
    Image.fromarray(pixels).convert(mode).save(path := tmp_path / "drawing.png")
    expected = fitted.predict_proba([np.where(MASKS[0], ink, paper).astype(np.uint8)])
    assert_allclose(fitted.predict_proba([path, pixels]), expected.repeat(2, axis=0), atol=1e-6)


@pytest.mark.parametrize("suffix", ["png", "tiff", "pgm"])
@pytest.mark.parametrize("bit_depth", [10, 12, 16])
def test_deep_file_equals_its_8_bit_pixels(fitted, suffix, bit_depth, tmp_path):
    stored, exif = np.rint(GRAY[0] / 255 * (2**bit_depth - 1)).astype(np.uint16), Image.Exif()
    if suffix != "pgm":
        stored, exif[0x0112] = np.rot90(stored), 6
    Image.fromarray(stored).save(path := tmp_path / f"scan.{suffix}", exif=exif)
    assert_allclose(fitted.predict_proba([path]), fitted.predict_proba(GRAY[:1]), atol=1e-6)


@pytest.mark.parametrize("num_workers", [0, 1])
@pytest.mark.parametrize("container", [list, ListDataset])
def test_dark_scans_are_scaled_like_the_bright_ones(vit, container, num_workers):
    gray = GRAY // np.array([1, 8, 32], np.uint8)[np.arange(len(y)) % 3, None, None]
    scans = container(list(np.rint(gray / 255 * 4095).astype(np.uint16)))
    clf = pickle.loads(pickle.dumps(build_classifier(vit, num_workers=num_workers).fit(scans, y)))
    expected = build_classifier(vit).fit(gray, y).predict_proba(gray)
    assert_allclose(clf.predict_proba([scans[2]]), expected[2:3], atol=1e-6)


@pytest.mark.parametrize("container", [list, ListDataset])
def test_opened_images_load_in_workers(vit, container, tmp_path):
    # A file must exceed the read buffer, or no worker reads from its shared position.
    noise = np.random.default_rng(0).integers(256, size=(48, 400, 400, 3), dtype=np.uint8)
    images = list(map(Image.open, save_images(tmp_path, noise)))
    clf = build_classifier(vit, num_workers=2, max_epochs=2).fit(container(images), y)
    expected = build_classifier(vit, max_epochs=2).fit(noise, y).predict_proba(noise)
    assert_allclose(clf.predict_proba(noise), expected)
    for image in images:
        image.close()


def test_closed_image_is_named(fitted, tmp_path):
    with Image.open(save_images(tmp_path, X[:1])[0]) as image:
        pass
    with pytest.raises(OSError, match="row 1"):
        fitted.predict([X[0], image])


@pytest.mark.parametrize("name", ["vit", "dinov2", "resnet", "test_resnet"])
@pytest.mark.parametrize("mode", [None, "pad", "crop"])
def test_only_crop_hides_the_edges_also_in_the_saved_model(name, mode, tmp_path):
    clf = build_classifier(save_model(tmp_path / "in", name), image_size=32)
    clf.set_params(**{"resize_mode": mode} if mode else {}).fit(X, y).save_pretrained(tmp_path)
    pages = np.full((2, 120, 60, 3), 255, np.uint8)
    pages[1, :4] = 0
    pixels = clf.image_processor_(list(map(Image.fromarray, pages)), return_tensors="pt")
    blank, marked = pixels["pixel_values"]
    assert blank.shape == (3, 32, 32) and torch.equal(blank, marked) == (mode == "crop")
    assert (blank[0].std() > 0.1) == (mode == "pad")

    pipeline = transformers.pipeline("image-classification", str(tmp_path), device="cpu")
    scores = {each["label"]: each["score"] for each in pipeline(Image.fromarray(pages[1]))}
    for estimator in clf, pickle.loads(pickle.dumps(clf)):
        expected = estimator.predict_proba(pages[1:])[0]
        assert_allclose([scores[label] for label in clf.classes_], expected, atol=1e-5)
