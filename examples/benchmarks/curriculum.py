"""Curricula and rest_leeches at equal sample budgets: clean, short and with label noise."""

import time

import pandas as pd
from benchmark_data import add_label_noise, build_parser
from benchmark_suite import SUITE, format_mean_std, run_warmup_fit, time_fit

from leitnerskl import CurriculumSchedule, LeitnerSchedule

# The label noise rate and max_passes.
CASES = {"clean": (0, 10), "short": (0, 2), "noisy": (0.4, 30)}


class TimedCurriculum(CurriculumSchedule):
    def start(self, data, rng):
        started = time.perf_counter()
        super().start(data, rng)
        self.teacher_seconds_ = time.perf_counter() - started


SCHEDULES = {
    "none": "none",
    "curriculum": TimedCurriculum(),
    "easiest 60%": CurriculumSchedule("self_paced", end_fraction=0.6),
    "leitner": "leitner",
    "rest_leeches": LeitnerSchedule(rest_leeches=True),
}


def generate_records(data_directory, name, cases, seed_count):
    benchmark = SUITE[name]
    X, y, *test = benchmark.load_split(data_directory)
    run_warmup_fit(benchmark.build_classifier(), (X, y))
    for case in cases:
        noise_rate, passes = CASES[case]
        for seed in range(seed_count):
            split = X, add_label_noise(y, noise_rate, seed), *test
            for label, schedule in SCHEDULES.items():
                clf = benchmark.build_classifier(
                    data_schedule=schedule, max_passes=passes, random_state=seed
                )
                record = {"case": case, "schedule": label, **time_fit(clf, split)}
                yield {
                    **record,
                    "teacher seconds": getattr(clf.data_schedule_, "teacher_seconds_", None),
                }


if __name__ == "__main__":
    parser = build_parser(__doc__)
    parser.add_argument("--sets", nargs="+", default=["letter", "fashion"], choices=SUITE)
    parser.add_argument("--cases", nargs="+", default=list(CASES), choices=CASES)
    args = parser.parse_args()
    for name in args.sets:
        fits = pd.DataFrame(generate_records(args.data, name, args.cases, args.seeds))
        summary = fits.groupby(["case", "schedule"], sort=False).agg(format_mean_std)
        print(name, summary.to_string(), sep="\n")
