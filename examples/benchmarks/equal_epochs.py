"""Equal epochs: "leitner" against "none", and "none" against a plain torch loop."""

import itertools
from contextlib import nullcontext
from functools import partial

import numpy as np
import pandas as pd
import torch
from benchmark_suite import (
    SUITE,
    build_suite_parser,
    collect_tables,
    compute_geometric_mean,
    format_mean_std,
    run_warmup_fit,
    time_fit,
)
from scipy import sparse

from leitnerskl import WhitenedAdamW
from leitnerskl.fitting.defaults import has_bfloat16
from leitnerskl.models.mlp import MIN_BFLOAT16_INPUTS

PUBLISHED_BATCH_SIZES = {"fashion": 300, "mnist": 300}


class TorchLoop:
    """Trains with the architecture, optimizer and precision of the fitted `reference`."""

    def __init__(self, reference):
        self.reference = reference

    def fit(self, X, y):
        reference, layers = self.reference, []
        X, y = torch.from_numpy(X), torch.from_numpy(y)
        # The classifier's own inputs. It also has to fit their encoding, and applies it per batch.
        self.encoder = reference.net_.module_.encoder
        X = self.encoder(X)
        sizes = [X.shape[1], *reference.hidden_layer_sizes, len(reference.classes_)]
        for shape in itertools.pairwise(sizes):
            layers += [torch.nn.Linear(*shape), torch.nn.ReLU()]
        self.module = torch.nn.Sequential(*layers[:-1])
        input_layer, other_layers = self.module[0], self.module[1:]
        use_bfloat16 = X.shape[1] >= MIN_BFLOAT16_INPUTS and has_bfloat16(X.device)
        ranks = reference.net_.optimizer_.defaults["ranks"]
        optimizer = WhitenedAdamW(
            self.module.parameters(), reference.lr_, ranks=ranks, masked=False
        )
        n_steps = sum(reference.history_[:, "n_steps"])
        for _ in range(reference.max_epochs):
            for batch_indices in torch.randperm(len(X)).split(reference.batch_size_):
                optimizer.zero_grad()
                with torch.autocast("cpu", torch.bfloat16) if use_bfloat16 else nullcontext():
                    hidden = input_layer(X.index_select(0, batch_indices))
                logits = other_layers(hidden.float())
                torch.nn.functional.cross_entropy(logits, y[batch_indices]).backward()
                optimizer.step()
                optimizer.param_groups[0]["lr"] -= reference.lr_ / n_steps

    def score(self, X, y):
        logits = self.module(self.encoder(torch.from_numpy(X)))
        return np.mean(logits.argmax(dim=1).numpy() == y)


def measure_dataset(data_directory, name, seed_count):
    benchmark, records = SUITE[name], []
    split = benchmark.load_split(data_directory)
    batch_size = PUBLISHED_BATCH_SIZES.get(name, "auto")
    build_classifier = partial(
        benchmark.build_classifier, max_epochs=benchmark.epochs, batch_size=batch_size
    )
    run_warmup_fit(build_classifier(), split)
    for seed in range(seed_count):
        for schedule in ("leitner", "none"):
            clf = build_classifier(data_schedule=schedule, random_state=seed)
            records.append(
                {"configuration": schedule, **time_fit(clf, split), "passes": clf.n_passes_}
            )
        if benchmark.hidden_layer_sizes and not sparse.issparse(split[0]):
            records.append({"configuration": "torch loop", **time_fit(TorchLoop(clf), split)})
    return pd.DataFrame(records)


def print_report(tables):
    fits = pd.concat(tables, names=["data"]).groupby(["data", "configuration"], sort=False)
    print(fits.agg(format_mean_std).to_string())
    seconds, accuracy = (fits[column].mean().unstack() for column in ("seconds", "accuracy"))
    ratios = seconds.rdiv(seconds["none"], axis=0).drop(columns="none").add_prefix("none / ")
    ratios.loc["geometric mean"] = ratios.apply(compute_geometric_mean)
    ratios["accuracy change"] = accuracy["leitner"] - accuracy["none"]
    print(ratios.round(2).to_string())


if __name__ == "__main__":
    args = build_suite_parser(__doc__).parse_args()
    print_report(collect_tables(args, "equal_epochs", measure_dataset))
