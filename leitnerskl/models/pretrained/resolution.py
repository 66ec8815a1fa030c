"""Changing the resolution of an image model, and how its processor resizes."""

from typing import Any

import torch
import transformers
from PIL import Image

TIMM_CROP_MODES = {"stretch": "squash", "pad": "border", "crop": "center"}
COLOR_OPTIONS = "resample do_rescale rescale_factor do_normalize image_mean image_std"


def set_image_size(model: Any, processor: Any, size: int | None) -> Any:
    """Return a processor of square images of `size`; `model` is adapted to them in place."""
    if hasattr(model, "timm_model"):
        return _set_timm_size(model, processor, size)
    if size is not None:
        sizes = {name: dict(getattr(processor, name, None) or {}) for name in ("size", "crop_size")}
        output = sizes["crop_size" if getattr(processor, "do_center_crop", False) else "size"]
        factor = size / min(filter(None, output.values()))
        scaled = {
            name: {key: round(factor * value) for key, value in values.items() if value}
            for name, values in sizes.items()
            if values
        }
        processor = type(processor).from_dict(processor.to_dict() | scaled)
    _resize_position_embeddings(model, compute_example_inputs(processor)["pixel_values"])
    return processor


def set_resize_mode(model: Any, processor: Any, mode: str) -> Any:
    """Return a stock processor that resizes by `mode`, so that a saved model does too."""
    if hasattr(model, "timm_model"):  # Its processor is saved as a part of its config.
        options = model.config.pretrained_cfg
        options |= {"crop_mode": TIMM_CROP_MODES[mode]} | (
            {} if mode == "crop" else {"crop_pct": 1.0}
        )
        return type(processor)(options, model.config.architecture)
    own_size = dict(getattr(processor, "size", None) or {})
    has_crop = getattr(processor, "do_center_crop", False) and own_size.get("height")
    if mode == "crop" and (has_crop or own_size.get("shortest_edge")):
        return processor
    height, width = compute_example_inputs(processor)["pixel_values"].shape[-2:]
    output_size = {"height": height, "width": width}
    size = {
        "stretch": output_size,
        "pad": {"max_height": height, "max_width": width},
        "crop": {"shortest_edge": max(height, width)},
    }[mode]
    # The center crop of a smaller image pads it.
    geometry: dict[str, Any] = {
        "size": size,
        "crop_size": output_size,
        "do_center_crop": mode != "stretch",
    }
    geometry["do_resize"] = True
    # Some classes always crop, so a plain one replaces any that treats colors as it does.
    options = processor.to_dict()
    colors = {name: options[name] for name in COLOR_OPTIONS.split() if name in options}
    plain = transformers.ViTImageProcessor(**colors, **geometry)
    image = Image.new("RGB", (width, height), "orange")
    pixels = [each([image], return_tensors="pt")["pixel_values"] for each in (plain, processor)]
    if torch.allclose(pixels[0], pixels[1], atol=1e-4):
        return plain
    return type(processor).from_dict(options | geometry | {"resize_short": None})


def compute_example_inputs(processor: Any) -> dict[str, torch.Tensor]:
    """Return a batch of one image with a gradient in it."""
    return dict(processor([Image.linear_gradient("L").convert("RGB")], return_tensors="pt"))


def _set_timm_size(model: Any, processor: Any, size: int | None) -> Any:
    if size is None:
        return processor
    config = model.config
    config.pretrained_cfg["input_size"] = [config.pretrained_cfg["input_size"][0], size, size]
    if hasattr(model.timm_model, "set_input_size"):
        model.timm_model.set_input_size(img_size=(size, size))
        config.model_args = {**(config.model_args or {}), "img_size": size}
    return type(processor)(config.pretrained_cfg, config.architecture)


@torch.no_grad()
def _resize_position_embeddings(model: Any, pixels: torch.Tensor) -> None:
    """Interpolate a vision transformer's positions once, so that the saved model has them."""
    embeddings, (height, width) = getattr(model.base_model, "embeddings", None), pixels.shape[2:]
    positions = getattr(embeddings, "position_embeddings", None)
    if not isinstance(positions, torch.Tensor) or not hasattr(
        embeddings, "interpolate_pos_encoding"
    ):
        return
    if height != width or height == model.config.image_size:
        return
    assert embeddings is not None
    patch_size = model.config.patch_size
    n_patches = (height // patch_size) ** 2
    n_tokens = positions.shape[1] - (model.config.image_size // patch_size) ** 2 + n_patches
    tokens = positions.new_zeros(1, n_tokens, positions.shape[2])
    resized = embeddings.interpolate_pos_encoding(tokens, height, width)
    embeddings.position_embeddings = torch.nn.Parameter(resized.contiguous())
    model.config.image_size = height
    embeddings.image_size = embeddings.patch_embeddings.image_size = height, width
    embeddings.patch_embeddings.num_patches = n_patches
