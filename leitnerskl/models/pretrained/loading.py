"""Loading, packing and saving Hugging Face models. Importing this imports transformers."""

import json
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch

from leitnerskl._migrations.pretrained import pop_released_flags
from leitnerskl.models.pretrained.adaptation import (
    Adaptation,
    Freezing,
    get_adaptation,
    update_adaptation,
)
from leitnerskl.models.pretrained.layers import (
    align_output_layer,
    get_head_parameters,
    is_stock_model,
)
lazy from leitnerskl.models.pretrained import adapters, resolution

try:
    import transformers
    from transformers.utils import cached_file, find_adapter_config_file, logging

    from leitnerskl.models.pretrained.tokenizer import (
        NO_LIMIT,
        reconcile_tokenizer,
        set_padding_side,
    )
except ModuleNotFoundError as error:
    raise ImportError(
        "Pretrained models need transformers: pip install 'leitnerskl[text]' or 'leitnerskl[image]'"
    ) from error

type Location = str | os.PathLike[str]

# The names in transformers of each modality's classes for the model and for its processor.
AUTO_CLASSES = {
    "text": ("AutoModelForSequenceClassification", "AutoTokenizer"),
    "image": ("AutoModelForImageClassification", "AutoImageProcessor"),
}
ARCHITECTURE_KEY = "leitnerskl_architecture"
# The files of an earlier model that transformers would load in place of a new one's, or on top.
OVERRIDING_FILES = (
    "adapter_config.json adapter_model.safetensors adapter_model.bin model.safetensors "
    "added_tokens.json special_tokens_map.json tokenizer.json processor_config.json"
)


class LoadedModel(NamedTuple):
    model: Any
    processor: Any
    # True if the source is a bare backbone.
    has_new_head: bool
    # True if the source has a head for these labels.
    has_kept_head: bool


def load_text_model(
    source: Any, tokenizer: Any, labels: list[str], max_length: int | None, trust_remote_code: bool
) -> LoadedModel:
    """Return a model with an output for each of `labels`, and a tokenizer that matches it."""
    loaded = _load_model(source, tokenizer, "text", labels, trust_remote_code)
    if len(loaded.processor) <= len(set(loaded.processor.all_special_ids)):
        name = _get_name(source)
        raise OSError(f"model={name!r} has no vocabulary: save its tokenizer in that directory.")
    with _silence_logging():
        tokenizer = reconcile_tokenizer(loaded.model, loaded.processor, max_length)
    return loaded._replace(processor=tokenizer)


def load_image_model(
    source: Any,
    labels: list[str],
    image_size: int | None,
    resize_mode: str | None,
    trust_remote_code: bool,
) -> LoadedModel:
    """Return a model with an output for each of `labels`, and its processor for `image_size`.

    A `resize_mode` of None keeps the model's own.
    """
    loaded = _load_model(source, None, "image", labels, trust_remote_code)
    model, processor = loaded.model, loaded.processor
    try:
        processor = resolution.set_image_size(model, processor, image_size and int(image_size))
        if image_size is not None:
            with torch.no_grad():
                model.eval()(**resolution.compute_example_inputs(processor))
    except (RuntimeError, ValueError, AssertionError) as error:
        raise ValueError(f"The model does not take image_size={image_size}: {error}") from error
    if resize_mode is not None:
        processor = resolution.set_resize_mode(model, processor, resize_mode)
    return loaded._replace(model=model.to(memory_format=torch.channels_last), processor=processor)


def pools_first_token(source: Any) -> bool:
    """Tell whether `source` is a sentence embedder whose embedding is its first token's."""
    with suppress(OSError, ValueError), _silence_logging():
        if path := cached_file(_get_name(source), "config.json", subfolder="1_Pooling"):
            options = json.loads(Path(path).read_text())
            return bool(
                options.get("pooling_mode_cls_token") or options.get("pooling_mode") == "cls"
            )
    return False


def save_model(model: Any, processor: Any, directory: Location) -> None:
    """Replace any model in `directory`. If saving fails, that model stays as it was."""
    path = Path(directory).expanduser()
    path.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path) as staging, _silence_logging():
        _save_with_architecture(_remove_adapters(model), staging)
        processor.save_pretrained(staging)
        for name in OVERRIDING_FILES.split():
            Path(path, name).unlink(missing_ok=True)
        for file in list(filter(Path.is_file, Path(staging).rglob("*"))):
            (target := path / file.relative_to(staging)).parent.mkdir(parents=True, exist_ok=True)
            file.replace(target)


def pack_model(model: Any, processor: Any, trust_remote_code: bool) -> dict[str, Any]:
    """Return all that `unpack_model` needs, as bytes and arrays."""
    with TemporaryDirectory() as directory, _silence_logging():
        model.config.save_pretrained(directory)
        processor.save_pretrained(directory)
        paths = filter(Path.is_file, Path(directory).rglob("*"))
        files = {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}
    state = model.state_dict(keep_vars=True)
    # Tied parameters share an array, so a pickle stores them once.
    arrays = {id(values): values.numpy(force=True) for values in state.values()}
    weights = {name: arrays[id(values)] for name, values in state.items()}
    packed = {"files": files, "weights": weights, "trust_remote_code": trust_remote_code}
    adaptation = get_adaptation(model)
    packed["adaptation"] = vars(adaptation) | {"freezing": tuple(adaptation.freezing or ())}
    if hasattr(model, "peft_config"):
        packed["peft_config"] = adapters.pack_adapters(model)
    return packed


def unpack_model(packed: dict[str, Any], modality: str) -> tuple[Any, Any]:
    trust = {"trust_remote_code": packed["trust_remote_code"]}
    model_class, processor_class = (getattr(transformers, name) for name in AUTO_CLASSES[modality])
    # Random initialization must not advance the caller's generator.
    with TemporaryDirectory() as directory, _silence_logging(), torch.random.fork_rng(devices=[]):
        for name, content in packed["files"].items():
            Path(directory, name).parent.mkdir(parents=True, exist_ok=True)
            Path(directory, name).write_bytes(content)
        processor = processor_class.from_pretrained(directory, **trust)
        config = transformers.AutoConfig.from_pretrained(directory, **trust)
        fields = pop_released_flags(config) | packed["adaptation"]
        model = model_class.from_config(config, **trust)
        freezing = Freezing(*fields["freezing"]) if fields["freezing"] else None
        model.adaptation = Adaptation(**fields | {"freezing": freezing})
        if "peft_config" in packed:
            adapters.unpack_adapters(model, packed["peft_config"])
    model.load_state_dict({name: torch.tensor(array) for name, array in packed["weights"].items()})
    if modality == "image":
        model.to(memory_format=torch.channels_last)
    elif "padding_side" not in processor.init_kwargs:  # A tokenizer saves only these.
        set_padding_side(model, processor)
    return model.eval(), processor


def _load_model(
    source: Any, processor: Any, modality: str, labels: list[str], trust_remote_code: bool
) -> LoadedModel:
    """Load a name or a directory. A loaded object goes through files, which also copies it."""
    name, trust = _get_name(source), {"trust_remote_code": trust_remote_code}
    model_class, processor_class = (getattr(transformers, each) for each in AUTO_CLASSES[modality])
    is_location = isinstance(source, str | os.PathLike)
    if not is_location and processor is None and not name:
        raise ValueError(
            "model was not loaded from a name or a directory, so its preprocessing is unknown. "
            "Pass tokenizer, or save the model with its processor and pass that directory."
        )
    markers = "config.json", "adapter_config.json"
    if is_location and os.path.exists(name) and not any(Path(name, m).is_file() for m in markers):
        raise OSError(f"model={name!r} cannot be loaded: expected a directory with config.json.")
    try:
        with TemporaryDirectory() as directory, _silence_logging():
            model_source = processor_source = name
            if is_location and _is_adapter(name):
                options: dict[str, Any] = dict(trust)
                if Path(name, "config.json").is_file():  # It names the labels.
                    options["config"] = transformers.AutoConfig.from_pretrained(name, **trust)
                source = adapters.load_adapters(name, model_class, **options)
                if not _has_processor(name):
                    processor_source = _get_name(source)
            if not isinstance(source, str | os.PathLike):
                source = _remove_adapters(source)
                if not is_stock_model(source) and not trust_remote_code:
                    raise TypeError(
                        f"model is a {type(source).__name__}, which transformers does not define. "
                        "Use ScheduledNetClassifier, or trust_remote_code for a hub model's class."
                    )
                _save_with_architecture(source, model_source := directory)
            if isinstance(processor, str | os.PathLike):
                processor_source = _get_name(processor)
            elif processor is not None:
                processor.save_pretrained(processor_source := os.path.join(directory, "processor"))
            processor = processor_class.from_pretrained(processor_source, **trust)
            config = transformers.AutoConfig.from_pretrained(model_source, **trust)
            saved = pop_released_flags(config) | vars(config).pop(ARCHITECTURE_KEY, {})
            output_indices = _match_labels(config, labels)
            has_placeholders = all(each.startswith("LABEL_") for each in config.id2label.values())
            _update_config(config, processor if modality == "text" else None, labels)
            model, loading_info = model_class.from_pretrained(
                model_source,
                config=config,
                dtype=torch.float32,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
                **trust,
            )
    except OSError as error:
        raise OSError(
            f"model={name!r} cannot be loaded: it is not a model directory, and the Hugging "
            f"Face hub does not list it or cannot be reached over the network. {error}"
        ) from error
    update_adaptation(model, **{k: bool(saved.get(k)) for k in Adaptation().get_architecture()})
    _warn_of_missing_parameters(model, loading_info, name)
    align_output_layer(model, output_indices)
    has_new_head = bool(get_head_parameters(model).keys() & set(loading_info["missing_keys"]))
    if not is_location:
        has_new_head |= has_placeholders
        _copy_frozen_flags(source, model)
    is_kept = output_indices is not None
    return LoadedModel(model, processor, has_new_head and not is_kept, is_kept)


def _save_with_architecture(model: Any, directory: str) -> None:
    """Save `model`, with the entry in config.json from which `_load_model` restores its own."""
    model.save_pretrained(directory)
    if any((architecture := get_adaptation(model).get_architecture()).values()):
        path = Path(directory, "config.json")
        config = json.loads(path.read_text("utf-8")) | {ARCHITECTURE_KEY: architecture}
        path.write_text(json.dumps(config, indent=2), "utf-8")


def _get_name(source: Any) -> str:
    is_location = isinstance(source, str | os.PathLike)
    return os.path.expanduser(source) if is_location else source.config.name_or_path


def _is_adapter(name: str) -> bool:
    if find_adapter_config_file(name) is None:
        return False
    if any(Path(name).glob("model*.safetensors")) or any(Path(name).glob("pytorch_model*.bin")):
        raise ValueError(
            f"model={name!r} holds both a whole model and an adapter: move one of them elsewhere."
        )
    return True


def _has_processor(directory: str) -> bool:
    names = "tokenizer_config.json", "preprocessor_config.json"
    return any(Path(directory, name).is_file() for name in names)


def _remove_adapters(model: Any) -> Any:
    return adapters.merge_adapters(model) if hasattr(model, "peft_config") else model


def _copy_frozen_flags(source: Any, model: Any) -> None:
    parameters = source.base_model.named_parameters()
    frozen = {name for name, parameter in parameters if not parameter.requires_grad}
    for name, parameter in model.base_model.named_parameters():
        parameter.requires_grad_(name not in frozen)


def _match_labels(config: Any, labels: list[str]) -> list[int] | None:
    """Return each label's index in the saved head, or None if the head has other labels."""
    saved = config.id2label
    # id2label takes precedence, as in a pipeline, unless it holds only placeholders.
    placeholders = {f"LABEL_{index}" for index in saved} - set(labels)
    if config.label2id and set(saved.values()) == placeholders:
        saved = {int(index): label for label, index in config.label2id.items()}
    indices = {str(label): index for index, label in saved.items()}
    if indices.keys() != set(labels) or saved.keys() != set(range(len(labels))):
        return None
    return [indices[label] for label in labels]


def _update_config(config: Any, tokenizer: Any, labels: list[str]) -> None:
    config.id2label = dict(enumerate(labels))
    config.label2id = {label: index for index, label in enumerate(labels)}
    config.problem_type = "single_label_classification"
    config.return_dict = True
    if tokenizer is None:
        return
    if hasattr(config, "use_mems_eval"):  # A pipeline cannot split XLNet's cache by text.
        config.use_mems_eval = False
    text_config = config.get_text_config()
    # Chunking needs sequence lengths that are multiples of the chunk size, and changes no output.
    text_config.chunk_size_feed_forward = 0
    # nn.Embedding refuses a padding_idx outside the table.
    vocab_size = getattr(text_config, "vocab_size", NO_LIMIT)
    if (getattr(text_config, "pad_token_id", None) or 0) >= vocab_size:
        pad_id = tokenizer.pad_token_id
        text_config.pad_token_id = pad_id if (pad_id or 0) < vocab_size else None


def _warn_of_missing_parameters(model: Any, loading_info: dict[str, Any], source: str) -> None:
    mismatched = (name for name, *_ in loading_info["mismatched_keys"])
    missing = {*loading_info["missing_keys"], *mismatched} - get_head_parameters(model).keys()
    # A masked language model has no pooler, which is in effect part of the head.
    if names := sorted(name for name in missing if "pooler" not in name):
        warnings.warn(
            f"model={source!r} lacks {len(names)} of its backbone's parameters, such as "
            f"{names[0]}. They are randomly initialized.",
            stacklevel=2,
        )


@contextmanager
def _silence_logging() -> Iterator[None]:
    """Disable transformers' progress bars and its report of the new head."""
    verbosity, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    if has_bars:
        logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if has_bars:
            logging.enable_progress_bar()
