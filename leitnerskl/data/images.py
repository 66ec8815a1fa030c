"""Images: files, PIL images, arrays or a Dataset's items, decoded a batch at a time."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.preprocessing import FunctionTransformer
from torch.utils.data import Dataset
lazy import pandas as pd
lazy from PIL import Image
lazy from torchvision.transforms import v2
lazy from transformers.image_utils import load_image

from leitnerskl._types import Floats, Indices, State
from leitnerskl.data.sources import ArraySource, DatasetArray, Preprocessor

# The fraction of the area that a random crop keeps, and its aspect ratio relative to the image's.
CROP_AREAS, CROP_RATIOS = (0.85, 1.0), (0.9, 1.1)
PREDICTION_IMAGES, THUMBNAIL_SIZE = 32, 12
CHANNEL_COUNTS = 1, 3, 4


class DatasetItem(NamedTuple):
    dataset: Any
    position: int


class ImageArray(DatasetArray):
    """References to images, which are indexed without being decoded."""

    dataset: Any

    def __getitem__(self, indices: Indices) -> NDArray[np.object_]:
        if isinstance(self.dataset, np.ndarray) and self.dataset.ndim == 1:
            return self.dataset[indices]
        return _to_objects([DatasetItem(self.dataset, index) for index in indices.tolist()])

    def load_contents(self, indices: Indices) -> object:
        return [np.asarray(decode_image(item)) for item in self[indices]]


@dataclass(frozen=True)
class ImagePreprocessor(Preprocessor):
    processor: Any = None
    augment: bool = False

    def transform(self, X: object) -> ImageSource:
        return ImageSource(validate_images(X), self.processor, self.augment)

    def get_state(self) -> State:
        return {}  # The processor is loaded and saved with the model.


class ImageSource(ArraySource):
    """Applies the model's own processor, in train mode to a random crop."""

    def __init__(self, images: ImageArray, processor: Any, augment: bool) -> None:
        super().__init__(images)
        self.processor, self.augment = processor, augment

    def get_inputs(self, indices: Indices, training: bool = False) -> dict[str, torch.Tensor]:
        images = map(decode_image, self.X[indices])
        images = map(_crop_randomly, images) if training and self.augment else images
        # One at a time, so that a batch of large photos is never in memory at full size.
        outputs = [self.processor([image], return_tensors="pt") for image in images]
        pixels = torch.cat([each["pixel_values"] for each in outputs])
        return {"pixel_values": pixels.contiguous(memory_format=torch.channels_last)}

    def get_prediction_batch_size(self) -> int:
        return PREDICTION_IMAGES

    def build_teacher_transformer(self) -> BaseEstimator:
        return FunctionTransformer(_compute_thumbnails)


def validate_images(X: Any) -> ImageArray:
    """Return X as references, and check that its files exist."""
    if isinstance(X, ImageArray):
        return X
    if isinstance(X, str | os.PathLike | Image.Image | Mapping) or not hasattr(X, "__len__"):
        raise TypeError(f"X must be a list of images or of their paths; got {type(X).__name__}.")
    if not len(X):
        raise ValueError("X has no samples.")
    if isinstance(X, pd.Series) or hasattr(X, "columns"):
        X = np.asarray(X)
    if isinstance(X, np.ndarray) and X.shape[1:] == (1,):
        X = X[:, 0]
    if isinstance(X, np.ndarray | torch.Tensor) and X.ndim not in (1, 3, 4):
        raise ValueError(
            f"X must be one column of images, or have shape (samples, height, width) with or "
            f"without channels; got shape {tuple(X.shape)}."
        )
    if isinstance(X, Dataset) or hasattr(X, "features") or getattr(X, "ndim", 1) > 1:
        return ImageArray(X)
    items = _to_objects(list(X))
    for row, item in enumerate(items):
        if isinstance(item, str | os.PathLike):
            if not os.path.isfile(os.path.expanduser(item)):
                raise FileNotFoundError(f"Row {row} of X is {os.fspath(item)!r}, which is no file.")
        elif not isinstance(item, Image.Image | np.ndarray | torch.Tensor | tuple | dict):
            raise ValueError(f"X must hold images or paths, but row {row} is {item!r:.60}.")
    return ImageArray(cast(Any, items))


def decode_image(item: Any) -> Image.Image:
    """Return an upright RGB image. Of a tuple or a dict, the image is the first value."""
    if isinstance(item, DatasetItem):
        item = item.dataset[item.position]
    if isinstance(item, Mapping):
        item = item.get("image", next(iter(item.values())))
    item = item[0] if isinstance(item, tuple) else item
    if not isinstance(item, str | os.PathLike):
        return _convert_to_rgb(item if isinstance(item, Image.Image) else _convert_array(item))
    try:
        with Image.open(os.path.expanduser(item)) as image:
            return _convert_to_rgb(image)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise OSError(f"The image {os.fspath(item)!r} cannot be read: {error}") from error


def _convert_to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow would clip these to 8 bits.
        image = _convert_array(np.asarray(image))
    return load_image(image.convert("RGBA") if "transparency" in image.info else image)


def _convert_array(item: Any) -> Image.Image:
    array = np.asarray(item.detach().cpu() if isinstance(item, torch.Tensor) else item)
    if array.ndim == 3 and array.shape[2] not in CHANNEL_COUNTS and len(array) in CHANNEL_COUNTS:
        array = array.transpose(1, 2, 0)
    if (
        array.dtype.kind not in "biuf"
        or array.ndim < 2
        or array.shape[2:] not in ((), (1,), (3,), (4,))
    ):
        raise ValueError(
            "An image must be a path, a PIL image, or an array with 1, 3 or 4 channels; got "
            f"{type(item).__name__} of shape {array.shape}."
        )
    if array.dtype != np.uint8:
        is_16_bit = (array.dtype.kind, array.itemsize) == ("u", 2)
        white = 1 if array.dtype.kind in "bf" else 65535 if is_16_bit else 255
        if not 0 <= array.min() <= array.max() <= white:
            raise ValueError(
                f"An image of dtype {array.dtype} must have values from 0 to {white}; got "
                f"{array.min()} to {array.max()}. Pass uint8 pixels: the model normalizes them."
            )
        array = np.rint(array * (255 / white)).astype(np.uint8)
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def _crop_randomly(image: Image.Image) -> Image.Image:
    """Crop, but do not flip, which would change a digit, a text or a road sign."""
    ratios = [ratio * image.width / image.height for ratio in CROP_RATIOS]
    top, left, height, width = v2.RandomResizedCrop.get_params(image, CROP_AREAS, ratios)
    return image.resize(image.size, box=(left, top, left + width, top + height))


def _compute_thumbnails(items: NDArray[np.object_]) -> Floats:
    thumbnails = (decode_image(item).resize((THUMBNAIL_SIZE,) * 2) for item in items)
    return np.stack([np.asarray(each).ravel() / np.float32(255) for each in thumbnails])


def _to_objects(items: list[Any]) -> NDArray[np.object_]:
    return np.fromiter(items, dtype=object, count=len(items))
