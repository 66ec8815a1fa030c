"""Write interrupted text checkpoints with release 0.5, whose embedding tables are compact.

Usage: PYTHONPATH=CHECKOUT_OF_86fa71f OMP_NUM_THREADS=1 python write_text_checkpoints_0_5.py
"""

import json
import os
from contextlib import suppress
from functools import partial
from pathlib import Path

import released_objects as objects
import torch
import transformers
from skorch.callbacks import Freezer, Unfreezer

import leitnerskl


def build_cases(checkpoint_dir):
    """Return an estimator, its texts and their labels, by name."""
    texts, y = objects.make_texts()
    params = {"max_epochs": 6, "batch_size": 4, "lr": 0.003, "random_state": 0, "device": "cpu"}
    build = partial(
        leitnerskl.ScheduledTransformerClassifier,
        checkpoint_dir=checkpoint_dir,
        callbacks=[objects.CrashCallback()],
        **params,
    )
    unfreezing = [objects.CrashCallback(), Freezer("bert.*"), Unfreezer("bert.*", at=2)]
    return {
        "text_separator": (build("tiny_bert"), [f"{text} [MASK] [SEP]" for text in texts], y),
        "text_unfreezing": (build("tiny_bert", callbacks=unfreezing), texts, y),
        "text_token_types": (build("tiny_gpt2"), texts, y),
    }


def write_tiny_gpt2():
    tokenizer = transformers.AutoTokenizer.from_pretrained("tiny_bert")
    sizes = {"n_positions": 8, "n_embd": 4, "n_layer": 1, "n_head": 1}
    config = transformers.GPT2Config(
        vocab_size=len(tokenizer), bos_token_id=2, eos_token_id=3, **sizes
    )
    transformers.GPT2Model(config).save_pretrained("tiny_gpt2")
    tokenizer.save_pretrained("tiny_gpt2")


if __name__ == "__main__":
    assert leitnerskl.__version__ == "0.5.0"
    os.chdir(objects.SAMPLE_DIRECTORY)
    torch.manual_seed(0)
    write_tiny_gpt2()
    expected = {}
    for name, (estimator, texts, y) in build_cases(None).items():
        expected[name] = estimator.fit(texts, y).predict_proba(texts[:12]).tolist()
        os.environ["CRASH_IN_EPOCH"] = str(objects.INTERRUPTED_EPOCH)
        with suppress(objects.SimulatedCrash):
            estimator.set_params(checkpoint_dir=f"checkpoints/{name}").fit(texts, y)
        del os.environ["CRASH_IN_EPOCH"]
        min(Path("checkpoints", name).glob("*/*.npz")).unlink()  # The latest file is enough.
    Path("text_checkpoints.json").write_text(json.dumps(expected))
