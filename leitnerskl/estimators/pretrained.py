"""What the text and image classifiers share: freezing, adapters, the head, and export."""

import os
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, cast

import torch
from sklearn.utils.validation import check_is_fitted

from leitnerskl._checks import check_flag, check_integer, is_auto
from leitnerskl._types import State
from leitnerskl.data.samples import SampleSet
from leitnerskl.estimators.classifier import BaseScheduledClassifier
from leitnerskl.fitting.config import TrainingConfig
from leitnerskl.fitting.defaults import FitContext
from leitnerskl.fitting.job import Model
from leitnerskl.models.normalization import is_pretrained
from leitnerskl.models.pretrained.adaptation import (
    Freezing,
    get_adaptation,
)
from leitnerskl.models.pretrained.freezing import freeze_backbone
from leitnerskl.models.pretrained.layers import find_output_layers, get_head_parameters
from leitnerskl.tasks.base import Task
lazy from leitnerskl.models.pretrained import adapters, loading


@dataclass(repr=False, eq=False, kw_only=True)
class BasePretrainedClassifier(BaseScheduledClassifier):
    """A subclass supplies the processor (a tokenizer, for texts) and the defaults."""

    _modality: ClassVar[str]
    # Whether the model was trained before the first call, which later calls cannot tell.
    _is_pretrained = True

    freeze_layers: int | str = "auto"
    peft_config: Any = None
    trust_remote_code: bool = False

    @property
    def _processor(self) -> Any:
        return cast(Any, self.net_.preprocessor).processor

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Write the model and its preprocessing for ``transformers.pipeline``.

        Parameters
        ----------
        folder : str or path
            The output directory. The label names are the strings of ``classes_``, and any
            adapters are merged into the weights. A model or adapter that is there is replaced,
            and other files are kept.
        """
        check_is_fitted(self)
        loading.save_model(self.net_.module_, self._processor, folder)

    @abstractmethod
    def _wrap_model(self, module: Any, processor: Any, state: State) -> Model:
        """Return `module` with a preprocessor that applies `processor`, and has `state`."""

    @abstractmethod
    def _resolve_freezing(self, model: Model) -> Freezing:
        """Return what the parameters say to freeze."""

    @abstractmethod
    def _resolve_defaults(self, context: FitContext, model: Model) -> TrainingConfig:
        """Return the config, but for the parameters of this class."""

    def _get_unset_layer(self, model: Model) -> Any:
        """Return the layer of `model` whose weights are set only when training begins, if any."""
        return None

    def _check_params(self) -> None:
        super()._check_params()
        model = self.model
        if not isinstance(model, str | os.PathLike) and not hasattr(model, "save_pretrained"):
            raise TypeError(
                f"model must be a name, a path or a transformers model; got {type(model).__name__}."
            )
        if not is_auto(self.freeze_layers):
            check_integer(self.freeze_layers, "freeze_layers", 0)
        check_flag(self.trust_remote_code, "trust_remote_code")

    def _prepare_head(self, loaded: loading.LoadedModel, task: Task, samples: SampleSet) -> None:
        """Make a multilabel head export as one, and start at its labels' rates, which are low."""
        if task.has_classes:
            return
        loaded.model.config.problem_type = "multi_label_classification"
        bias = torch.from_numpy(task.compute_initial_bias(samples.y, samples.weight))
        for layer in () if loaded.has_kept_head else find_output_layers(loaded.model):
            if layer.bias is not None:
                layer.bias.detach().copy_(bias)

    def _prepare_backbone(self, model: Model) -> Model:
        """Add the adapters and freeze. What the user froze in a loaded model stays frozen."""
        self._is_pretrained = is_pretrained(model.module)
        parameters = list(model.module.parameters())
        frozen = [each for each in parameters if not each.requires_grad]
        if self.peft_config is not None:
            adapters.add_adapters(model.module, self.peft_config)
        freeze_backbone(model.module, self._resolve_freezing(model))
        for parameter in frozen:
            parameter.requires_grad_(False)
        return model

    def _copy_model(self, samples: SampleSet) -> Model:
        module = super()._copy_model(samples).module
        model = self._wrap_model(module, self._processor, self.net_.preprocessor.get_state())
        # Unless the parameters for freezing have changed, what a callback froze stays frozen.
        if (freezing := self._resolve_freezing(model)) != get_adaptation(module).freezing:
            freeze_backbone(module, freezing)
        return model

    def _resolve_config(self, context: FitContext, model: Model) -> TrainingConfig:
        freezing = self._resolve_freezing(model)
        return replace(
            self._resolve_defaults(context, model),
            freeze_embeddings=freezing.embeddings,
            freeze_layers=freezing.n_layers,
            head_parameter_names=tuple(get_head_parameters(model.module)),
        )

    def _pack_model(self, model: Model) -> State:
        processor = cast(Any, model.preprocessor).processor
        module = loading.pack_model(model.module, processor, bool(self.trust_remote_code))
        return {"module": module, "preprocessing": model.preprocessor.get_state()}

    def _unpack_model(self, state: State) -> Model:
        module, processor = loading.unpack_model(state["module"], self._modality)
        return self._wrap_model(module, processor, state.get("preprocessing", {}))
