"""A pretrained vision model, fine-tuned on images."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, cast

import numpy as np
import torch
from sklearn.utils import Tags

from leitnerskl._checks import check_flag, check_integer, check_option, is_auto
from leitnerskl._types import State
from leitnerskl.data.images import ImagePreprocessor, validate_images
from leitnerskl.data.pixels import ImageDecoder, infer_bit_depth
from leitnerskl.data.samples import SampleSet
from leitnerskl.estimators.pretrained import BasePretrainedClassifier
from leitnerskl.fitting.config import TrainingConfig
from leitnerskl.fitting.defaults import FitContext
from leitnerskl.fitting.job import Model, TrainingJob
from leitnerskl.fitting.placement import resolve_placement
from leitnerskl.fitting.pretrained_defaults import resolve_freezing, resolve_image_config
from leitnerskl.models.normalization import is_pretrained
from leitnerskl.models.pretrained.adaptation import (
    Freezing,
    get_adaptation,
    update_adaptation,
)
from leitnerskl.models.pretrained.freezing import find_layers, freeze_backbone
from leitnerskl.models.pretrained.layers import get_head_parameters
from leitnerskl.models.pretrained.probe import fit_probe
from leitnerskl.tasks.base import Task
from leitnerskl.training.rng import preserve_global_rngs
lazy from leitnerskl.models.pretrained import loading, resolution

MAX_IMAGE_SIZE = 4096
RESIZE_MODES = "stretch", "pad", "crop"
# The images from which the bit depth of 16-bit files is inferred.
N_INSPECTED_IMAGES = 64


@dataclass(repr=False, eq=False)
class ScheduledImageClassifier(BasePretrainedClassifier):
    """Fine-tune a pretrained vision model on the images that need it.

    X holds paths, PIL images or arrays, of any sizes, or is a ``Dataset`` of them. Only the
    samples that are selected are decoded.

    Parameters
    ----------
    model : str, path or transformers model, default="facebook/dinov2-small"
        A model that ``AutoModelForImageClassification`` loads, such as
        ``"timm/resnet18.a1_in1k"``: its name on the Hugging Face hub, its directory or an
        adapter's, or the loaded model. A head is kept only if it has the same set of labels.
    image_size : int or None, default=None
        The side of the model's input, in pixels. None is the model's own. Time grows at least
        with its square.
    resize_mode : {"stretch", "pad", "crop"}, default="stretch"
        How an image becomes square: by scaling each side on its own, by padding its shorter
        side, or by a center crop, which hides its edges. A saved model does the same.
    augment : bool, default=True
        Train on random crops of 85% to 100% of each image. Nothing is flipped.
    freeze_layers : int or "auto", default="auto"
        Freeze the stem and this many of the lowest blocks. ``"auto"`` is a third of them, or
        the whole backbone if a linear probe shows that its features suffice, or none with
        `peft_config`.
    peft_config : peft.PeftConfig or None, default=None
        Train adapters, such as LoRA's, and the head, instead of the backbone's weights.
    trust_remote_code : bool, default=False
        Run Python code that comes with the model.
    {shared_parameters}

    Attributes
    ----------
    {shared_attributes}
    image_processor_ : transformers.BaseImageProcessor
        The resizing, and the model's own normalization.

    Examples
    --------
    >>> from sklearn.datasets import load_sample_images
    >>> from leitnerskl import ScheduledImageClassifier
    >>> temple, flower = paths = sorted(load_sample_images().filenames)
    >>> clf = ScheduledImageClassifier(image_size=56, random_state=0)
    >>> clf.fit(paths, ["temple", "flower"]).predict([flower]).tolist()
    ['flower']
    """

    _modality = "image"

    model: Any = "facebook/dinov2-small"
    _: KW_ONLY
    image_size: int | None = None
    resize_mode: str = "stretch"
    augment: bool = True

    @property
    def image_processor_(self) -> Any:
        return self._processor

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = tags.input_tags.three_d_array = True
        tags.input_tags.two_d_array = False
        return tags

    def _check_params(self) -> None:
        super()._check_params()
        if self.image_size is not None:
            check_integer(self.image_size, "image_size", 1, MAX_IMAGE_SIZE)
        check_option(self.resize_mode, "resize_mode", RESIZE_MODES)
        check_flag(self.augment, "augment")

    def _validate_X(self, X: Any, reset: bool) -> Any:
        return validate_images(X)

    def _build_model(self, task: Task, samples: SampleSet) -> Model:
        module, processor, _, has_kept_head = loaded = self._load_model(task, self.resize_mode)
        self._prepare_head(loaded, task, samples)
        decoder, augment = self._fit_decoder(samples), bool(self.augment)
        preprocessor = ImagePreprocessor("float32", processor, augment, decoder, self.resize_mode)
        model = Model(module, preprocessor)
        is_default = is_auto(self.freeze_layers) and is_auto(self.lr) and self.peft_config is None
        if is_default and task.has_classes and not has_kept_head and is_pretrained(module):
            samples = replace(samples, source=model.preprocessor.transform(samples.source.X))
            device = resolve_placement(self.device).device
            update_adaptation(module, has_probe_head=fit_probe(module.to(device), samples))
        if get_adaptation(module).has_probe_head:
            head = set(get_head_parameters(module).values())
            for parameter in set(module.parameters()) - head:
                parameter.requires_grad_(False)
        return self._prepare_backbone(model)

    def _load_model(self, task: Task, resize_mode: str | None) -> loading.LoadedModel:
        labels, trust = list(map(str, task.classes)), bool(self.trust_remote_code)
        return loading.load_image_model(self.model, labels, self.image_size, resize_mode, trust)

    def _fit_decoder(self, samples: SampleSet) -> ImageDecoder:
        indices = np.unique(np.linspace(0, len(samples) - 1, N_INSPECTED_IMAGES, dtype=np.intp))

        def inspect_images() -> int:
            with preserve_global_rngs(torch.device("cpu")):  # A Dataset may draw from them.
                return infer_bit_depth(samples.get_features(indices))

        # Workers could not report the result, and a checkpoint must store it.
        if self.num_workers or self.checkpoint_dir is not None:
            return ImageDecoder(inspect_images())
        return ImageDecoder(pending_bit_depth=inspect_images)

    def _restore_model(self, job: TrainingJob, saved: State) -> Model:
        module: Any = job.model.module
        state, preprocessor = (
            saved["preprocessing"],
            cast(ImagePreprocessor, job.model.preprocessor),
        )
        processor = preprocessor.processor
        if state["resize_mode"] != preprocessor.resize_mode:
            module, processor, *_ = self._load_model(job.task, state["resize_mode"])
            self._prepare_backbone(self._wrap_model(module, processor, state))
        is_frozen = 0 < job.config.freeze_layers == len(find_layers(module))
        update_adaptation(module, has_probe_head=is_auto(self.freeze_layers) and is_frozen)
        return self._wrap_model(module, processor, state)

    def _copy_model(self, samples: SampleSet) -> Model:
        model = super()._copy_model(samples)
        module: Any = model.module
        if get_adaptation(module).has_probe_head:  # The probe says nothing about further samples.
            update_adaptation(module, has_probe_head=False)
            freeze_backbone(module, self._resolve_freezing(model))
        return model

    @contextmanager
    def _prepare_training(self, job: TrainingJob) -> Iterator[None]:
        module: Any = job.model.module
        with ExitStack() as stack:
            if get_adaptation(module).has_probe_head:  # Batch statistics would change its input.
                stack.enter_context(module.register_forward_pre_hook(_set_eval_mode))
            yield
        cast(ImagePreprocessor, job.model.preprocessor).decoder.pending_bit_depth = None

    def _wrap_model(self, module: Any, processor: Any, state: State) -> Model:
        preprocessor = ImagePreprocessor(processor=processor, augment=bool(self.augment))
        return Model(module, preprocessor.restore_state(state))

    def _resolve_freezing(self, model: Model) -> Freezing:
        module: Any = model.module
        is_probe = get_adaptation(module).has_probe_head
        n_layers = len(find_layers(module)) if is_probe else self.freeze_layers
        return resolve_freezing(module, "auto", n_layers, self._is_pretrained)

    def _resolve_defaults(self, context: FitContext, model: Model) -> TrainingConfig:
        processor = cast(ImagePreprocessor, model.preprocessor).processor
        return resolve_image_config(
            context, model.module, resolution.compute_example_inputs(processor)
        )

    def _describe_model(self, job: TrainingJob) -> State:
        processor = cast(ImagePreprocessor, job.model.preprocessor).processor
        return super()._describe_model(job) | {"the image processor": processor.to_json_string()}


def _set_eval_mode(module: Any, inputs: object) -> None:
    module.eval()
