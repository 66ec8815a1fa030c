"""Write pickles and interrupted checkpoints with release 0.6 (commit aaea389).

Usage: PYTHONPATH=CHECKOUT_OF_aaea389 OMP_NUM_THREADS=1 python write_samples_0_6.py
"""

import json
import os
import pickle
import shutil
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import released_cases_0_6 as cases
import released_objects as objects
import torch
import transformers
from skorch.callbacks import Checkpoint
from torch import nn

import leitnerskl

LIBRARIES = ("numpy", "peft", "sklearn", "skorch", "torch", "transformers")


@torch.no_grad()
def save_model(model, processor, directory):
    """Save `model` with the low-rank updates and normalization parameters that training leaves."""
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter += 0.05 * torch.randn_like(parameter)
        else:
            update = torch.randn(len(parameter), 1) * torch.randn(parameter[0].numel())
            parameter += 2 * parameter.std() * update.view_as(parameter)
    model.save_pretrained(directory)
    processor.save_pretrained(directory)


def write_models():
    source = "../release_0_5/tiny_bert"
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 2}
    bert = transformers.BertModel(transformers.AutoConfig.from_pretrained(source, **sizes))
    save_model(bert, transformers.AutoTokenizer.from_pretrained(source), "bert")
    config = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 8], depths=[1, 1], layer_type="basic"
    )
    processor = transformers.ConvNextImageProcessor(size={"shortest_edge": 8})
    save_model(transformers.ResNetModel(config), processor, "resnet")


def write_pickle(name, estimator, X):
    sample = {"estimator": estimator, "outputs": cases.compute_outputs(estimator, X)}
    if hasattr(estimator, "sample_report"):
        sample["label_quality"] = estimator.sample_report()["label_quality"].to_numpy(float)
    with open(f"pickles/{name}.pkl", "xb") as file:
        pickle.dump(sample, file, protocol=4)


def write_samples():
    Path("pickles").mkdir()
    for name, (estimator, X, y) in cases.build_cases(None).items():
        write_pickle(name, estimator.fit(X, y), X)
        os.environ["CRASH_IN_EPOCH"] = str(objects.INTERRUPTED_EPOCH)
        with suppress(objects.SimulatedCrash):
            estimator.set_params(checkpoint_dir=f"checkpoints/{name}").fit(X, y)
        del os.environ["CRASH_IN_EPOCH"]
        min(Path("checkpoints", name).glob("*/*.npz")).unlink()  # The latest file is enough.
    X, y = objects.make_table()
    mixin = objects.MixinNet(objects.NormalizedModule, criterion=nn.CrossEntropyLoss, verbose=0)
    write_pickle("mixin", mixin.set_params(max_epochs=3).fit(X, y), X)
    frame, labels, _ = cases.make_frame()
    stream = leitnerskl.ScheduledMLPClassifier(4, random_state=0, device="cpu")
    write_pickle("partial_fit", stream.partial_fit(frame, labels, [0, 1, 2]), frame)
    saver = Checkpoint(dirname="best", f_pickle="net.pkl")
    leitnerskl.ScheduledMLPClassifier(4, max_epochs=2, callbacks=[saver]).fit(X, y)
    write_pickle("inner_net", pickle.loads(Path("best/net.pkl").read_bytes()), X)
    shutil.rmtree("best")
    versions = {name: str(import_module(name).__version__) for name in LIBRARIES}
    Path("versions.json").write_text(json.dumps(versions))


if __name__ == "__main__":
    assert leitnerskl.__version__ == "0.6.0"
    os.chdir(cases.SAMPLE_DIRECTORY)
    torch.manual_seed(0)
    write_models()
    write_samples()
