"""Reconciling a tokenizer with its model. Importing this imports transformers."""

import re
from inspect import signature
from typing import Any

from tokenizers import Regex, pre_tokenizers
from transformers import PythonBackend, TokenizersBackend

from leitnerskl.models.pretrained.layers import get_position_limit, get_position_offset

NO_LIMIT = 2**30


def reconcile_tokenizer(model: Any, tokenizer: Any, max_length: int | None) -> Any:
    """Return a tokenizer all of whose outputs `model` accepts; `model` is adapted in place."""
    _set_special_token_ids(model, tokenizer)
    _resize_embeddings(model, tokenizer)
    tokenizer = _split_special_tokens(tokenizer)
    set_padding_side(model, tokenizer)
    _set_input_names(model, tokenizer)
    _set_truncation(model, tokenizer, max_length)
    return tokenizer


def _set_special_token_ids(model: Any, tokenizer: Any) -> None:
    config = model.config
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token
    # An encoder-decoder head pools at eos_token_id, and needs the same count in every row.
    pools_at_eos = config.is_encoder_decoder and tokenizer.eos_token_id in tokenizer.encode("")
    if pools_at_eos:
        config.eos_token_id = tokenizer.eos_token_id
    if tokenizer.pad_token is None or (pools_at_eos and tokenizer.pad_token == tokenizer.eos_token):
        tokenizer.add_special_tokens({"pad_token": "<pad>"})
    # Where pad_token_id is also the position offset, a change would shift positions on reload.
    if not get_position_offset(model):
        config.get_text_config().pad_token_id = config.pad_token_id = tokenizer.pad_token_id


def _resize_embeddings(model: Any, tokenizer: Any) -> None:
    """Add a row to the embedding table for each token id beyond it."""
    vocab_size = getattr(model.config.get_text_config(), "vocab_size", None)
    if vocab_size and (required_size := max(tokenizer.get_vocab().values()) + 1) > vocab_size:
        model.resize_token_embeddings(required_size)
        if model.config.is_encoder_decoder:  # Each can have its own table and configuration.
            model.get_encoder().resize_token_embeddings(required_size)
            model.get_decoder().resize_token_embeddings(required_size)


def _split_special_tokens(tokenizer: Any) -> Any:
    """Return a tokenizer that encodes special tokens in a text as ordinary characters."""
    added_tokens = tokenizer.added_tokens_decoder.values()
    special = {*tokenizer.all_special_tokens, *(t.content for t in added_tokens if t.special)}
    if isinstance(tokenizer, PythonBackend):
        # Here the option also disables ordinary added tokens, and ESM's entire vocabulary.
        vocabulary = [token for token in tokenizer.get_vocab() if token not in special]
        text = "".join([*vocabulary[:2], *sorted({t.content for t in added_tokens} - special)])
        is_safe = tokenizer.tokenize(text, split_special_tokens=True) == tokenizer.tokenize(text)
        _set_options(tokenizer, split_special_tokens=is_safe)
        return tokenizer
    _set_options(tokenizer, split_special_tokens=True)
    # SentencePiece vocabularies also contain the special tokens as ordinary pieces.
    pieces = sorted(token for token in special if token[1:] and token in tokenizer.tokenize(token))
    if set(pieces) <= {tokenizer.unk_token}:
        return tokenizer
    backend = tokenizer.backend_tokenizer
    backend.add_special_tokens(pieces)  # A pad_token, for one, can lack the special flag.
    pattern = "|".join(f"{re.escape(piece[0])}(?={re.escape(piece[1:])})" for piece in pieces)
    steps = [backend.pre_tokenizer, pre_tokenizers.Split(Regex(pattern), "merged_with_previous")]
    backend.pre_tokenizer = pre_tokenizers.Sequence([step for step in steps if step is not None])
    # A model-specific class rebuilds its pre-tokenizer on load; the generic one reads the file.
    return TokenizersBackend(
        tokenizer_object=backend,
        split_special_tokens=True,
        extra_special_tokens=tokenizer.extra_special_tokens,
        model_input_names=tokenizer.model_input_names,
        model_max_length=tokenizer.model_max_length,
        truncation_side=tokenizer.truncation_side,
        **tokenizer.special_tokens_map,
    )


def _set_options(tokenizer: Any, **options: Any) -> None:
    # save_pretrained writes only the attributes that init_kwargs names.
    tokenizer.init_kwargs.update(options)
    for name, value in options.items():
        setattr(tokenizer, name, value)


def set_padding_side(model: Any, tokenizer: Any) -> None:
    # Left padding shifts the positions, but XLNet pools at the last one.
    pools_last = getattr(model.config, "summary_type", None) == "last"
    _set_options(tokenizer, padding_side="left" if pools_last else "right")


def _set_input_names(model: Any, tokenizer: Any) -> None:
    """Always return attention_mask, and token_type_ids only if the model can embed them."""
    type_ids = tokenizer("a", text_pair="b", return_token_type_ids=True)["token_type_ids"]
    type_count = getattr(model.config, "type_vocab_size", None) or NO_LIMIT
    names = dict.fromkeys([*tokenizer.model_input_names, "attention_mask"])
    accepts_types = "token_type_ids" in signature(model.forward).parameters
    if not accepts_types or max(type_ids, default=0) >= type_count:
        names.pop("token_type_ids", None)
    _set_options(tokenizer, model_input_names=list(names))


def _set_truncation(model: Any, tokenizer: Any, max_length: int | None) -> None:
    limit = get_position_limit(model) or tokenizer.model_max_length
    length = int(min(limit, max_length or NO_LIMIT))
    _set_options(tokenizer, model_max_length=length, truncation_side=tokenizer.truncation_side)
    if length <= (special_count := tokenizer.num_special_tokens_to_add()):
        raise ValueError(
            f"max_length={max_length} must exceed the {special_count} special tokens of each text."
        )
