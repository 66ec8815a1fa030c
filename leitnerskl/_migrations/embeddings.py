"""Expanding the compact embedding table in text checkpoints of releases 0.5 and 0.6.

Those releases trained a copy of the rows of the tokens that occur, in place of the whole table.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from leitnerskl._types import State

COMPACT_PARAMETER = "trained_vectors"


def expand_embeddings(saved: State) -> State:
    """Return the checkpoint `saved` with any compact table written into the whole one."""
    parameters, buffers = dict(saved["parameters"]), dict(saved["buffers"])
    if not (name := next((n for n in parameters if n.endswith(f".{COMPACT_PARAMETER}")), None)):
        return saved
    prefix = name.removesuffix(COMPACT_PARAMETER)
    table_name, position = prefix + "weight", list(parameters).index(prefix + "weight")
    token_ids, table = buffers.pop(prefix + "trained_tokens"), parameters[table_name]
    del buffers[prefix + "place"]
    table[token_ids] = parameters.pop(name)
    frozen = [
        table_name if each == name else each for each in saved["frozen"] if each != table_name
    ]
    if optimizer := saved["optimizer"]:
        # The compact table follows the whole one, so it takes over that one's position.
        indices = optimizer["param_groups"][0]["params"]
        optimizer["state"].pop(indices.pop(position), None)
        state = optimizer["state"].get(indices[position], {})
        for key, values in state.items():
            if getattr(values, "shape", None) == (len(token_ids), table.shape[1]):
                state[key] = values.new_zeros(table.shape).index_copy_(0, token_ids, values)
    return saved | {"parameters": parameters, "buffers": buffers, "frozen": frozen}


def restrict_embeddings(job: Any) -> AbstractContextManager[object]:
    """Train only the rows that release 0.5 did, if it began `job`: not GPT-2's token types."""
    if job.checkpoint is None or job.checkpoint.header["origin_format"] != 1:
        return nullcontext()
    table = getattr(job.model.module.get_input_embeddings(), "weight", None)
    if table is None or not table.requires_grad:
        return nullcontext()
    mask = torch.zeros(len(table), 1)
    mask[job.training.source.tokens["input_ids"]] = 1
    return table.register_hook(lambda gradient: gradient * mask.to(gradient.device))
