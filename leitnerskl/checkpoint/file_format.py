"""The format of a checkpoint: a zip of JSON and arrays, in which nothing is pickled."""

import json
import zipfile
from collections import Counter, OrderedDict
from collections.abc import Collection
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from numpy.lib.format import read_array, write_array
from numpy.typing import NDArray

from leitnerskl._types import State

FORMAT = 3
INDEX = "checkpoint.json"
SEQUENCES: dict[str, type] = {"list": list, "tuple": tuple, "set": set}
MAPPINGS: dict[str, type] = {"dict": dict, "OrderedDict": OrderedDict, "Counter": Counter}


def write_checkpoint(file: IO[bytes], state: State) -> None:
    """Write `state`. Raise TypeError if it holds anything but builtins, arrays and tensors."""
    arrays: list[NDArray[Any]] = []
    index = {"format": FORMAT, "state": encode_value(state, arrays)}
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(INDEX, json.dumps(index))
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                write_array(member, array, allow_pickle=False)


def read_checkpoint(path: Path, expected_format: int = FORMAT, keys: Collection[str] = ()) -> State:
    """Return a checkpoint's state, or only its entries `keys`, with tensors on their devices."""
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                if member := not keys and archive.testzip():
                    raise ValueError(f"{member} fails its checksum")
                index = json.loads(archive.read(INDEX))
                if index["format"] == expected_format:
                    items = [item for item in index["state"]["dict"] if not keys or item[0] in keys]
                    return _decode_value({"dict": items}, archive)
        except MemoryError, torch.OutOfMemoryError:
            raise
        except Exception as error:  # Damage to a zip's directory raises many types.
            raise ValueError(
                f"The checkpoint {path} is damaged ({error}). Delete it, and fit resumes from "
                "the previous one."
            ) from error
    raise ValueError(f"The checkpoint {path} has format {index['format']}, not {expected_format}.")


def encode_value(value: Any, arrays: list[NDArray[Any]]) -> Any:
    """Return `value` for JSON, and move its arrays to `arrays`."""
    kind = type(value)
    if kind in (type(None), bool, int, float, str):
        return value
    if kind in SEQUENCES.values():
        return {kind.__name__: [encode_value(item, arrays) for item in value]}
    if kind in MAPPINGS.values():
        return {
            kind.__name__: [
                [encode_value(k, arrays), encode_value(v, arrays)] for k, v in value.items()
            ]
        }
    if isinstance(value, np.generic | np.ndarray) and not value.dtype.hasobject:
        arrays.append(np.asarray(value))
        return {"scalar" if isinstance(value, np.generic) else "array": len(arrays) - 1}
    if isinstance(value, torch.Tensor):
        # NumPy has no bfloat16, but float32 holds it exactly.
        wide = value.float() if value.dtype == torch.bfloat16 else value
        arrays.append(wide.numpy(force=True))
        dtype = str(value.dtype).removeprefix("torch.")
        return {"tensor": [len(arrays) - 1, dtype, str(value.device)]}
    raise TypeError(f"a checkpoint cannot hold this {kind.__name__}")


def _decode_value(value: Any, archive: zipfile.ZipFile) -> Any:
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind in SEQUENCES:
        return SEQUENCES[kind](_decode_value(item, archive) for item in content)
    if kind in MAPPINGS:
        return MAPPINGS[kind](
            {_decode_value(k, archive): _decode_value(v, archive) for k, v in content}
        )
    with archive.open(f"{content[0] if kind == 'tensor' else content}.npy") as member:
        array = read_array(member, allow_pickle=False)
    if kind == "tensor":
        return torch.from_numpy(array).to(torch.device(content[2]), getattr(torch, content[1]))
    return array[()] if kind == "scalar" else array
