"""Measure time and memory as the data grows. Linux only.

    python examples/benchmarks/scalability.py                # 100,000 to 10 million samples
    python examples/benchmarks/scalability.py --part sparse  # 1 million by 100,000 features
    python examples/benchmarks/scalability.py --part memmap  # a file larger than physical memory
    python examples/benchmarks/scalability.py --part frame   # a DataFrame of mixed types

The data is synthetic and is written to a temporary directory (TMPDIR). Memory is the peak growth
of the process's private pages; the pages of a memory-mapped file belong to the page cache.
"""

import multiprocessing
import pickle
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import psutil
from benchmark_data import build_synthetic_parser
from numpy.lib.format import open_memmap
from scipy import sparse

from leitnerskl import LeitnerSchedule, ScheduledBatchSampler, ScheduledMLPClassifier
from leitnerskl.sampling.epoch import Epoch

N_CLASSES = 5
MB = 10**6
SCHEDULE_METHODS = [(LeitnerSchedule, name) for name in ("start", "select", "update", "summary")]
# Overhead is the schedule, shuffling, feedback and the training dynamics of sample_report.
# ScheduledBatchSampler calls `select` and `update`, so they are not listed a second time.
OVERHEAD_METHODS = [
    *((LeitnerSchedule, name) for name in ("start", "summary")),
    *((ScheduledBatchSampler, name) for name in ("begin_epoch", "end_epoch")),
    *((Epoch, name) for name in ("begin_step", "end_step")),
]
TIMED_METHODS = {"schedule, %": SCHEDULE_METHODS, "overhead, %": OVERHEAD_METHODS}


def write_dense(directory, n_samples, n_features=50, chunk_size=100_000):
    rng = np.random.default_rng(0)
    coefficients = rng.normal(size=(n_features, N_CLASSES))
    X, labels = open_memmap(directory / "X.npy", "w+", np.float32, (n_samples, n_features)), []
    for start in range(0, n_samples, chunk_size):
        chunk = rng.standard_normal((chunk_size, n_features), np.float32)
        X[start : start + chunk_size] = chunk
        labels.append(np.abs(chunk @ coefficients).argmax(axis=1))
    X.flush()
    np.save(directory / "y.npy", np.concatenate(labels))


def write_sparse(directory, n_samples, n_features=100_000, nonzeros_per_sample=30):
    rng = np.random.default_rng(0)
    y = rng.integers(N_CLASSES, size=n_samples)
    columns = rng.integers(n_features, size=(n_samples, nonzeros_per_sample), dtype=np.int32)
    columns[:, 0] = 100 * y + rng.integers(100, size=n_samples)
    indptr = np.arange(n_samples + 1, dtype=np.int32) * nonzeros_per_sample
    X = sparse.csr_array((np.ones(columns.size), columns.ravel(), indptr), (n_samples, n_features))
    sparse.save_npz(directory / "X.npz", X, compressed=False)
    np.save(directory / "y.npy", y)


def write_memmap(directory, n_samples, n_features):
    """Only the first columns are written; the file system reads the holes as zeros."""
    y = np.random.default_rng(0).integers(N_CLASSES, size=n_samples)
    offset = open_memmap(directory / "X.npy", "w+", np.float64, (n_samples, n_features)).offset
    with (directory / "X.npy").open("r+b") as file:
        for row, values in enumerate(np.eye(N_CLASSES)[y]):
            file.seek(offset + 8 * n_features * row)
            file.write(values.tobytes())
    np.save(directory / "y.npy", y)


def write_frame(directory, n_samples):
    rng = np.random.default_rng(0)
    numbers, levels = rng.normal(size=(n_samples, 10)), rng.integers(5000, size=n_samples)
    frame = pd.DataFrame(numbers).add_prefix("x").mask(rng.random(numbers.shape) < 0.05)
    frame["time"] = pd.to_datetime(rng.integers(10**9, size=n_samples), unit="s")
    for name, values in {"few": levels % 7, "many": levels, "id": range(n_samples)}.items():
        frame[name] = [f"level {value}" for value in values]
    frame.to_pickle(directory / "X.pkl")
    np.save(directory / "y.npy", (numbers[:, 0] * numbers[:, 1] + levels % 2 > 0.5).astype(int))


def read_data(directory):
    ScheduledMLPClassifier(max_epochs=1).fit(np.eye(2), [0, 1])  # Warm-up: triggers lazy imports.
    if (directory / "X.pkl").exists():
        return pd.read_pickle(directory / "X.pkl"), np.load(directory / "y.npy")
    is_sparse = (directory / "X.npz").exists()
    X = sparse.load_npz(directory / "X.npz") if is_sparse else np.load(directory / "X.npy", "r")
    return X, np.load(directory / "y.npy")


def profile_call(function, *arguments):
    """Return the call's result, its seconds and the peak growth of memory in bytes."""
    process, done, sizes = psutil.Process(), threading.Event(), []

    def sample_memory():
        memory = process.memory_info()
        sizes.append(memory.rss - memory.shared)

    def poll_memory():
        while not done.wait(0.02):
            sample_memory()

    sample_memory()
    threading.Thread(target=poll_memory, daemon=True).start()
    started = time.perf_counter()
    result = function(*arguments)
    seconds = time.perf_counter() - started
    done.set()
    sample_memory()
    return result, seconds, max(sizes) - sizes[0]


def wrap_with_timer(method, totals, name):
    def timed_method(*args, **kwargs):
        started = time.perf_counter()
        result = method(*args, **kwargs)
        totals[name] += time.perf_counter() - started
        return result

    return timed_method


def measure_fit(directory, params):
    X, y = read_data(directory)
    clf, totals = ScheduledMLPClassifier(batch_size=512, random_state=0, **params), Counter()
    with ExitStack() as stack:
        for name, methods in TIMED_METHODS.items():
            for owner, method in methods:
                wrapper = wrap_with_timer(getattr(owner, method), totals, name)
                stack.enter_context(patch.object(owner, method, wrapper))
        _, seconds, memory = profile_call(clf.fit, X, y)
    (directory / "model.pkl").write_bytes(serialized := pickle.dumps(clf))
    parameter_bytes = sum(values.nbytes for values in clf.net_.module_.parameters())
    arrays = (X.data, X.indices, X.indptr) if sparse.issparse(X) else (X,)
    is_frame = isinstance(X, pd.DataFrame)
    sizes = X.memory_usage(deep=True) if is_frame else (part.nbytes for part in arrays)
    return {
        "samples": len(y),
        "X, MB": sum(sizes) / MB,
        "passes": clf.n_passes_,
        "fit, s": seconds,
        "fit, µs per sample visit": 1e6 * seconds / (clf.n_passes_ * len(y)),
        "fit, MB": memory / MB,
        **{name: 100 * totals[name] / seconds for name in TIMED_METHODS},
        "schedule, bytes per sample": len(pickle.dumps(clf.data_schedule_)) / len(y),
        "with training dynamics, bytes per sample": (len(serialized) - parameter_bytes) / len(y),
    }


def measure_prediction(directory):
    X, y = read_data(directory)
    clf = pickle.loads((directory / "model.pkl").read_bytes())
    proba, seconds, memory = profile_call(clf.predict_proba, X)
    return {
        "predict_proba, s": seconds,
        "predict_proba, MB beyond its output": (memory - proba.nbytes) / MB,
        "training accuracy, %": 100 * np.mean(proba.argmax(axis=1) == y),
    }


def run_in_subprocess(function, *arguments):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(function, arguments)


def run_benchmark(write_data, sizes, **params):
    with tempfile.TemporaryDirectory() as name:
        run_in_subprocess(write_data, directory := Path(name), *sizes)
        fit_results = run_in_subprocess(measure_fit, directory, params)
        return fit_results | run_in_subprocess(measure_prediction, directory)


def main():
    parser = build_synthetic_parser(__doc__.splitlines()[0])
    parser.add_argument("--part", choices=["dense", "frame", "sparse", "memmap"], default="dense")
    parser.add_argument(
        "--samples",
        type=int,
        nargs="+",
        default=[10**5, 10**6, 10**7],
        help="for --part dense; multiples of 100,000",
    )
    args = parser.parse_args()
    if args.part == "dense":
        results = [
            run_benchmark(write_dense, [n_samples], max_epochs=4) for n_samples in args.samples
        ]
    elif args.part == "frame":
        results = [run_benchmark(write_frame, [size], max_epochs=4) for size in (10**5, 10**6)]
    elif args.part == "sparse":
        results = [run_benchmark(write_sparse, [10**6], hidden_layer_sizes=32, max_epochs=2)]
    else:
        print(f"memory: {(memory := psutil.virtual_memory().total) / MB:.0f} MB")
        sizes = int(1.1 * memory / (8 * 8192)), 8192
        results = [run_benchmark(write_memmap, sizes, hidden_layer_sizes=16, max_passes=0.1)]
    print(pd.DataFrame(results).T.to_string(header=False, float_format="{:,.1f}".format))


if __name__ == "__main__":
    main()
