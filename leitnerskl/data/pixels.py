"""Decoding one image to the 8-bit RGB picture that a viewer shows."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
lazy from PIL import Image, ImageOps

from leitnerskl._types import State

CHANNEL_COUNTS = 1, 3, 4
# The bit depths that cameras and scanners store in 16-bit pixels.
BIT_DEPTHS = 8, 10, 12, 14, 16
# A transparent picture with no channel value below this would vanish on white.
MIN_WHITE_LEVEL = 224


class DatasetItem(NamedTuple):
    dataset: Any
    position: int


@dataclass
class ImageDecoder:
    """Decodes files, PIL images, arrays and the items of a Dataset."""

    # The fewest bits with which 16-bit pixels are read.
    bit_depth: int = BIT_DEPTHS[0]
    # If False, the alpha channel is dropped.
    has_background: bool = True
    # During a fit it computes `bit_depth`, once the first 16-bit image needs that.
    pending_bit_depth: Callable[[], int] | None = None

    def __getstate__(self) -> State:
        return {"bit_depth": self.bit_depth, "has_background": self.has_background}

    def decode(self, item: Any) -> Image.Image:
        """Return an upright RGB image."""
        with _open_image(item) as source:
            if isinstance(source, Image.Image):
                source = ImageOps.exif_transpose(source)
            if (pixels := _get_unscaled_pixels(source)) is not None:
                source = self._scale_pixels(pixels)
            if not source.has_transparency_data:
                return source.convert("RGB")
            source = source.convert("RGBA")
            return _add_background(source) if self.has_background else source.convert("RGB")

    def _scale_pixels(self, pixels: NDArray[Any]) -> Image.Image:
        if pixels.dtype != np.uint8:
            white = 1 if pixels.dtype.kind in "bf" else 2 ** _get_bit_depth(pixels) - 1
            if _is_16_bit(pixels):
                if self.pending_bit_depth is not None:
                    self.bit_depth, self.pending_bit_depth = self.pending_bit_depth(), None
                white = max(white, 2**self.bit_depth - 1)
            if not 0 <= pixels.min() <= pixels.max() <= white:
                raise ValueError(
                    f"An image of dtype {pixels.dtype} must have values from 0 to {white}; got "
                    f"{pixels.min()} to {pixels.max()}. Pass uint8 pixels, not normalized ones."
                )
            pixels = np.rint(pixels * (255 / white)).astype(np.uint8)
        return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def infer_bit_depth(items: Iterable[Any]) -> int:
    """Return the bit depth of the brightest 16-bit image, so that all are scaled alike."""
    bit_depth = BIT_DEPTHS[0]
    for item in items:
        with _open_image(item) as source:
            if (pixels := _get_unscaled_pixels(source)) is not None and _is_16_bit(pixels):
                bit_depth = max(bit_depth, _get_bit_depth(pixels))
    return bit_depth


def get_image_source(item: Any) -> Any:
    """Return the path, PIL image or array in `item`: the first value of a tuple or a dict."""
    if isinstance(item, DatasetItem):
        item = item.dataset[item.position]
    if isinstance(item, Mapping):
        item = item.get("image", next(iter(item.values())))
    return item[0] if isinstance(item, tuple) else item


@contextmanager
def _open_image(item: Any) -> Iterator[Any]:
    source = get_image_source(item)
    is_unread = isinstance(source, Image.Image) and getattr(source, "tile", None)
    if is_unread and torch.utils.data.get_worker_info() and source.filename and not source.tell():
        source = source.filename  # Forked workers would share the open file's position.
    if not isinstance(source, str | os.PathLike):
        yield source
        return
    try:
        with Image.open(os.path.expanduser(source)) as image:
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise OSError(f"The image {os.fspath(source)!r} cannot be read: {error}") from error


def _get_unscaled_pixels(source: Any) -> NDArray[Any] | None:
    """Return an array with its channels last, or None for a PIL image of 8 bits."""
    if isinstance(source, Image.Image):  # Pillow would clip these modes to 8 bits.
        return np.asarray(source) if source.mode.startswith(("I", "F")) else None
    array = np.asarray(source.detach().cpu() if isinstance(source, torch.Tensor) else source)
    if array.ndim == 3 and array.shape[2] not in CHANNEL_COUNTS and len(array) in CHANNEL_COUNTS:
        array = array.transpose(1, 2, 0)
    has_channels = array.shape[2:] in ((), (1,), (3,), (4,))
    if array.dtype.kind not in "biuf" or array.ndim < 2 or not has_channels:
        raise ValueError(
            "An image must be a path, a PIL image, or an array with 1, 3 or 4 channels; got "
            f"{type(source).__name__} of shape {array.shape}."
        )
    return array


def _is_16_bit(pixels: NDArray[Any]) -> bool:
    if (pixels.dtype.kind, pixels.itemsize) == ("u", 2):
        return True
    return pixels.dtype.kind in "iu" and pixels.itemsize > 1 and bool(pixels.max() > 255)


def _get_bit_depth(pixels: NDArray[Any]) -> int:
    n_bits = int(pixels.max()).bit_length()
    return next((depth for depth in BIT_DEPTHS if depth >= n_bits), BIT_DEPTHS[-1])


def _add_background(image: Image.Image) -> Image.Image:
    """Put an RGBA `image` on white, or on black if all that it shows is white."""
    pixels = np.asarray(image)
    visible = pixels[pixels[..., 3] > 0, :3]
    is_white = len(visible) > 0 and visible.min() >= MIN_WHITE_LEVEL
    background = Image.new("RGBA", image.size, "black" if is_white else "white")
    return Image.alpha_composite(background, image).convert("RGB")
