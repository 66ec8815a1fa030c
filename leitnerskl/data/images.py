"""Images: files, PIL images, arrays or a Dataset's items, decoded a batch at a time."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.preprocessing import FunctionTransformer
from torch.utils.data import Dataset
lazy import pandas as pd
lazy from PIL import Image
lazy from torchvision.transforms import v2

from leitnerskl._migrations.pickles import RELEASED_IMAGE_DECODER
from leitnerskl._types import Floats, Indices, State
from leitnerskl.data.pixels import DatasetItem, ImageDecoder, get_image_source
from leitnerskl.data.sources import ArraySource, DatasetArray, Preprocessor

# The fraction of the area that a random crop keeps, and its aspect ratio relative to the image's.
CROP_AREAS, CROP_RATIOS = (0.85, 1.0), (0.9, 1.1)
PREDICTION_IMAGES, THUMBNAIL_SIZE = 32, 12


class ImageArray(DatasetArray):
    """References to images, which are indexed without being decoded."""

    dataset: Any

    def __getitem__(self, indices: Indices) -> NDArray[np.object_]:
        if isinstance(self.dataset, np.ndarray) and self.dataset.ndim == 1:
            return self.dataset[indices]
        return _to_objects([DatasetItem(self.dataset, index) for index in indices.tolist()])

    def load_contents(self, indices: Indices) -> object:
        return [
            Path(source).expanduser().read_bytes()
            if isinstance(source, str | os.PathLike)
            else np.asarray(ImageDecoder(bit_depth=16).decode(source))
            for source in map(get_image_source, self[indices])
        ]


@dataclass(frozen=True)
class ImagePreprocessor(Preprocessor):
    processor: Any = None
    augment: bool = False
    decoder: ImageDecoder = field(default_factory=ImageDecoder)
    # How `processor` resizes. None is the model's own way.
    resize_mode: str | None = None

    def transform(self, X: object) -> ImageSource:
        return ImageSource(validate_images(X), self)

    def get_state(self) -> State:
        # The processor is loaded and saved with the model.
        return {"resize_mode": self.resize_mode, **self.decoder.__getstate__()}

    def restore_state(self, state: State) -> Self:
        decoder = ImageDecoder(state["bit_depth"], state["has_background"])
        return replace(self, decoder=decoder, resize_mode=state["resize_mode"])

    def __setstate__(self, state: State) -> None:
        vars(self).update({"decoder": ImageDecoder(**RELEASED_IMAGE_DECODER)} | state)


class ImageSource(ArraySource):
    """Applies the model's processor, in train mode to a random crop."""

    def __init__(self, images: ImageArray, preprocessor: ImagePreprocessor) -> None:
        super().__init__(images)
        self.processor, self.augment = preprocessor.processor, preprocessor.augment
        self.decoder = preprocessor.decoder

    def get_inputs(self, indices: Indices, training: bool = False) -> dict[str, torch.Tensor]:
        images = map(self.decoder.decode, self.X[indices])
        images = map(_crop_randomly, images) if training and self.augment else images
        # One at a time, so that a batch of large photos is never in memory at full size.
        outputs = [self.processor([image], return_tensors="pt") for image in images]
        pixels = torch.cat([each["pixel_values"] for each in outputs])
        return {"pixel_values": pixels.contiguous(memory_format=torch.channels_last)}

    def get_prediction_batch_size(self) -> int:
        return PREDICTION_IMAGES

    def build_teacher_transformer(self) -> BaseEstimator:
        return FunctionTransformer(partial(_compute_thumbnails, self.decoder))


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
        elif isinstance(item, Image.Image):
            _load_pixels(item, row)
        elif not isinstance(item, np.ndarray | torch.Tensor | tuple | dict):
            raise ValueError(f"X must hold images or paths, but row {row} is {item!r:.60}.")
    return ImageArray(cast(Any, items))


def _load_pixels(image: Image.Image, row: int) -> None:
    """Read an opened image now, as forked workers would share its file's position."""
    try:
        image.load()
    except (OSError, ValueError, AssertionError, AttributeError) as error:
        raise OSError(
            f"The image in row {row} of X is closed or cannot be read: {error}"
        ) from error


def _crop_randomly(image: Image.Image) -> Image.Image:
    """Crop, but do not flip, which would change a digit, a text or a road sign."""
    ratios = [ratio * image.width / image.height for ratio in CROP_RATIOS]
    top, left, height, width = v2.RandomResizedCrop.get_params(image, CROP_AREAS, ratios)
    return image.resize(image.size, box=(left, top, left + width, top + height))


def _compute_thumbnails(decoder: ImageDecoder, items: NDArray[np.object_]) -> Floats:
    thumbnails = (decoder.decode(item).resize((THUMBNAIL_SIZE,) * 2) for item in items)
    return np.stack([np.asarray(each).ravel() / np.float32(255) for each in thumbnails])


def _to_objects(items: list[Any]) -> NDArray[np.object_]:
    return np.fromiter(items, dtype=object, count=len(items))
