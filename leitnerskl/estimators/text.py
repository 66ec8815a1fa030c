"""A pretrained transformer, fine-tuned on raw texts."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import KW_ONLY, dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from leitnerskl._checks import check_flag, check_integer, is_auto
from leitnerskl._migrations.checkpoints_0_5 import load_released_text_model
from leitnerskl._migrations.embeddings import restrict_embeddings
from leitnerskl._types import State
from leitnerskl.data.samples import SampleSet
from leitnerskl.data.text import TextPreprocessor, TextSource, validate_texts
from leitnerskl.estimators.pretrained import BasePretrainedClassifier
from leitnerskl.fitting.config import TrainingConfig
from leitnerskl.fitting.defaults import FitContext
from leitnerskl.fitting.job import Model, TrainingJob
from leitnerskl.fitting.pretrained_defaults import resolve_freezing, resolve_text_config
from leitnerskl.models.pretrained import pooling
from leitnerskl.models.pretrained.adaptation import (
    Freezing,
    get_adaptation,
    update_adaptation,
)
from leitnerskl.models.pretrained.freezing import freeze_backbone
from leitnerskl.models.pretrained.layers import (
    disable_dropout,
    get_layout,
    get_pooling_layer,
    skip_unpooled_tokens,
)
from leitnerskl.tasks.base import Task
lazy from leitnerskl.models.pretrained import loading

# The texts whose features standardize the head's input.
N_CALIBRATION_TEXTS = 32


@dataclass(repr=False, eq=False)
class ScheduledTransformerClassifier(BasePretrainedClassifier):
    """Fine-tune a pretrained transformer on the texts that need it.

    X is a list, array, Series or DataFrame of strings. Two columns are sentence pairs.

    Parameters
    ----------
    model : str, path or transformers model, default="sentence-transformers/all-MiniLM-L6-v2"
        A name on the Hugging Face hub, a directory with a model or an adapter, or a loaded
        model, of which each fit trains a copy. The default is a small English model. A head is
        kept only if it has the same set of labels.
    tokenizer : str, path, tokenizer or None, default=None
        None is the one that comes with `model`.
    max_length : int or None, default=256
        Texts are truncated to this many tokens, or to the model's own limit if that is lower.
    freeze_embeddings : bool or "auto", default="auto"
        Freeze the embeddings. ``"auto"`` does so if any layer is frozen.
    freeze_layers : int or "auto", default="auto"
        Freeze the embeddings and this many of the lowest text layers, encoder layers first.
        ``"auto"`` is a third of them, or none with `peft_config` or added tokens.
    peft_config : peft.PeftConfig or None, default=None
        Train adapters, such as LoRA's, and the head, instead of the backbone's weights.
    trust_remote_code : bool, default=False
        Run Python code that comes with the model.
    {shared_parameters}

    Attributes
    ----------
    {shared_attributes}
    tokenizer_ : transformers.PreTrainedTokenizerBase
        The model's tokenizer. It encodes special tokens in a text as ordinary characters.

    Examples
    --------
    >>> from leitnerskl import ScheduledTransformerClassifier
    >>> texts = ["My card was stolen", "I lost my card", "Will it rain?", "Is it sunny today?"]
    >>> clf = ScheduledTransformerClassifier(max_epochs=10, random_state=0)
    >>> clf = clf.fit(texts, ["bank", "bank", "weather", "weather"])
    >>> clf.predict(["Someone took my credit card", "Is snow on the way?"]).tolist()
    ['bank', 'weather']
    """

    _modality = "text"
    _takes_pairs = False

    model: Any = "sentence-transformers/all-MiniLM-L6-v2"
    _: KW_ONLY
    tokenizer: Any = None
    max_length: int | None = 256
    freeze_embeddings: bool | str = "auto"

    @property
    def tokenizer_(self) -> Any:
        return self._processor

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = False
        return tags

    def _check_params(self) -> None:
        super()._check_params()
        tokenizer = self.tokenizer
        if not isinstance(tokenizer, str | os.PathLike | None) and not hasattr(
            tokenizer, "tokenize"
        ):
            raise TypeError(f"tokenizer must be a name, a path or a tokenizer; got {tokenizer!r}.")
        if self.max_length is not None:
            check_integer(self.max_length, "max_length", 1)
        if not is_auto(self.freeze_embeddings):
            check_flag(self.freeze_embeddings, "freeze_embeddings")

    def _validate_X(self, X: Any, reset: bool) -> Any:
        texts = validate_texts(X)
        if reset:
            self._takes_pairs = texts.ndim == 2
            for name in ("n_features_in_", "feature_names_in_"):
                self.__dict__.pop(name, None)
        elif self._takes_pairs != (texts.ndim == 2):
            expected = "two columns" if self._takes_pairs else "one column"
            raise ValueError(f"X must be {expected} of texts, as in fit; got shape {texts.shape}.")
        if self._takes_pairs:  # Swapped columns would change the meaning.
            validate_data(
                self, X if hasattr(X, "columns") else texts, reset=reset, skip_check_array=True
            )
        return texts

    def _build_model(self, task: Task, samples: SampleSet) -> Model:
        module, tokenizer, has_new_head, _ = loaded = self._load_model(task)
        self._prepare_head(loaded, task, samples)
        model = self._wrap_model(module, tokenizer, {})
        if has_new_head and (layout := get_layout(module)) and get_pooling_layer(module) is None:
            if not loading.pools_first_token(self.model):
                pooling.add_mean_pooling(module, layout)
            # Standardizing rounds by the CPU, so it waits until a checkpoint has been identified.
            update_adaptation(module, standardizes_features=True, needs_standardization=True)
        return self._prepare_backbone(model)

    def _load_model(self, task: Task) -> loading.LoadedModel:
        labels, trust = list(map(str, task.classes)), bool(self.trust_remote_code)
        return loading.load_text_model(self.model, self.tokenizer, labels, self.max_length, trust)

    def _restore_model(self, job: TrainingJob, saved: State) -> Model:
        if (model := load_released_text_model(job, saved)) is None:
            return job.model
        config = job.config
        freeze_backbone(model.module, Freezing(config.freeze_embeddings, config.freeze_layers))
        return model

    def _get_unset_layer(self, model: Model) -> Any:
        is_unset = get_adaptation(model.module).needs_standardization
        return pooling.get_dense_layer(model.module) if is_unset else None

    def _wrap_model(self, module: Any, processor: Any, state: State) -> Model:
        return Model(module, TextPreprocessor(processor=processor))

    def _resolve_freezing(self, model: Model) -> Freezing:
        tokens = _get_tokenizer(model).added_tokens_decoder.values()
        has_added_tokens = not all(token.special for token in tokens)
        return resolve_freezing(
            model.module,
            self.freeze_embeddings,
            self.freeze_layers,
            self._is_pretrained,
            has_added_tokens,
        )

    def _resolve_defaults(self, context: FitContext, model: Model) -> TrainingConfig:
        inputs = model.preprocessor.transform(["a"]).get_inputs(np.arange(1))
        return resolve_text_config(context, model.module, cast(State, inputs))

    def _describe_model(self, job: TrainingJob) -> State:
        source, tokenizer = cast(TextSource, job.training.source), _get_tokenizer(job.model)
        tokens = source.tokens, source.lengths, source.padding, source.pads_left
        vocabulary = repr(sorted(tokenizer.get_vocab().items()))
        return super()._describe_model(job) | {"the tokenizer": (tokens, vocabulary)}

    @contextmanager
    def _prepare_training(self, job: TrainingJob) -> Iterator[None]:
        module = job.model.module
        if get_adaptation(module).needs_standardization:
            indices = np.linspace(0, len(job.training) - 1, N_CALIBRATION_TEXTS).astype(np.intp)
            pooling.standardize_features(module, cast(State, job.training.get_inputs(indices)))
        with ExitStack() as stack:
            stack.enter_context(restrict_embeddings(job))
            if job.config.skip_unused_tokens and not job.is_partial_fit:
                stack.enter_context(skip_unpooled_tokens(module))
            if not job.config.uses_dropout:
                stack.enter_context(disable_dropout(module))
            elif (layer := get_pooling_layer(module)) is not None:
                stack.enter_context(disable_dropout(layer))
            yield

    def _predict(self, X: Any, method: str) -> NDArray[Any]:
        check_is_fitted(self)
        skips = not self.config_ or self.config_.skip_unused_tokens
        with skip_unpooled_tokens(self.net_.module_) if skips else nullcontext():
            return super()._predict(X, method)


def _get_tokenizer(model: Model) -> Any:
    return cast(TextPreprocessor, model.preprocessor).processor
