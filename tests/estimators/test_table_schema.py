"""Each column's kind and format is decided at fit, applied at predict, and shown."""

import datetime
import io
import unicodedata
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import assert_same_predictions, build_mlp, build_net
from numpy.testing import assert_allclose, assert_array_equal

rng = np.random.default_rng(0)
AMOUNTS = rng.uniform(-2e4, 3e6, 200).round(2)
TIMES = pd.Timestamp("2019-01-01") + pd.to_timedelta(rng.integers(2 * 10**6, size=200), unit="min")
DAYS = TIMES.normalize()
y = np.arange(200) % 2


def fit_column(values, **params):
    frame = pd.DataFrame({"column": values})
    return build_mlp(max_epochs=1, **params).fit(frame, y[: len(frame)])


def convert_column(classifier, values):
    return classifier.to_numeric(pd.DataFrame({"column": values}))[:, 0]


def swap_marks(text, group="."):
    return text.translate(str.maketrans({",": group, ".": ","}))


NUMBER_SPELLINGS = {
    "thousands": "{:,.2f}".format,
    "decimal comma": lambda value: swap_marks(f"{value:.2f}"),
    "German": lambda value: swap_marks(f"{value:,.2f}") + "\N{NO-BREAK SPACE}€",
    "French": lambda value: swap_marks(f"{value:,.2f}", "\N{NARROW NO-BREAK SPACE}"),
    "Swiss": lambda value: "CHF " + f"{value:,.2f}".replace(",", "'"),
    "currency": "${:,.2f}".format,
    "sign first": lambda value: f"{'-' * int(value < 0)}£{abs(value)}",
    "accounting": lambda value: f"(${-value:,.2f})" if value < 0 else f" ${value:,.2f} ",
    "minus sign": lambda value: str(value).replace("-", "\N{MINUS SIGN}"),
    "percent": "{}%".format,
    "unit": "{} kg".format,
    "exponent": lambda value: swap_marks(f"{value:.10E}"),
    "decimal objects": lambda value: Decimal(str(value)),
}


@pytest.mark.parametrize("spell", NUMBER_SPELLINGS.values(), ids=NUMBER_SPELLINGS)
def test_spelled_numbers_equal_clean_ones(spell):
    values = np.append(AMOUNTS[:195], -5.5)
    spelled = ["?", "n.a.", "-", "refused", *map(spell, values)]
    classifier = fit_column(spelled)
    assert_allclose(convert_column(classifier, spelled), [*[np.nan] * 4, *values], rtol=1e-10)
    assert_allclose(convert_column(classifier, spelled[4:5]), values[:1], rtol=1e-10)


DATE_FORMATS = [
    *("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%-m/%-d/%y", "%d-%m-%y"),
    *("%d-%b-%y", "%d %B %Y", "%b %-d, %Y", "%A, %B %d, %Y", "%Y年%m月%d日"),
    *("%Y-%m-%dT%H:%M:%S", "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M %p", "%b %d, %Y %I:%M:%S %p"),
]


@pytest.mark.parametrize("date_format", DATE_FORMATS)
def test_date_strings_equal_parsed_dates(date_format):
    times = TIMES if "%M" in date_format else DAYS
    classifier, spelled = fit_column(times.strftime(date_format)), times.strftime(date_format)
    expected = convert_column(fit_column(times), times)
    assert_array_equal(convert_column(classifier, spelled), expected)
    assert_array_equal(convert_column(classifier, times), expected)
    is_ambiguous = times.day <= 12
    assert_array_equal(convert_column(classifier, spelled[is_ambiguous]), expected[is_ambiguous])


@pytest.mark.parametrize(
    "spell",
    [
        lambda times: times.time,
        lambda times: times.strftime("%H:%M"),
        lambda times: times.strftime("%-I:%M:%S %p"),
        lambda times: times - DAYS,
        lambda times: (times - DAYS).astype(str),
        lambda times: pd.array(times - DAYS, pd.ArrowDtype(pa.duration("us"))),
        lambda times: pd.array(times.time, pd.ArrowDtype(pa.time64("us"))),
    ],
)
def test_times_of_day_and_durations_are_seconds(spell):
    assert_array_equal(
        convert_column(fit_column(spell(TIMES)), spell(TIMES)), (TIMES - DAYS).total_seconds()
    )


LOCAL_TIMES = TIMES.tz_localize("UTC").tz_convert("Europe/Paris")
ZONED_FRAMES = {
    "pandas": pd.DataFrame({"column": LOCAL_TIMES}),
    "strings": pd.DataFrame({"column": LOCAL_TIMES.astype(str)}),
    "objects": pd.DataFrame(
        {"column": [datetime.datetime.fromisoformat(str(each)) for each in LOCAL_TIMES]}
    ),
    "arrow dtype": pd.DataFrame(
        {"column": pd.array(LOCAL_TIMES, pd.ArrowDtype(pa.timestamp("us", "Europe/Paris")))}
    ),
    "arrow": pa.table({"column": pd.Series(LOCAL_TIMES)}),
    "polars": pl.from_pandas(pd.DataFrame({"column": LOCAL_TIMES})),
}


@pytest.mark.parametrize("frame", ZONED_FRAMES.values(), ids=ZONED_FRAMES)
def test_times_with_a_zone_follow_the_local_clock(frame):
    expected = convert_column(fit_column(TIMES), LOCAL_TIMES.tz_localize(None))
    classifier = build_mlp(max_epochs=1).fit(frame, y)
    for other in ZONED_FRAMES.values():
        assert_array_equal(classifier.to_numeric(other)[:, 0], expected)
        assert_array_equal(classifier.to_numeric(other[:3])[:, 0], expected[:3])
    assert_array_equal(
        convert_column(fit_column(LOCAL_TIMES), LOCAL_TIMES.tz_convert("UTC")), expected
    )


@pytest.mark.parametrize(
    ("values", "remedy"),
    [
        (DAYS[DAYS.day <= 12].strftime("%d/%m/%Y"), "to_datetime"),
        (
            [*DAYS[:100].strftime("%d/%m/%Y"), *DAYS[100:].strftime("%m/%d/%Y")],
            "Correct|to_datetime",
        ),
        ([f"{'$€'[index % 3 == 0]}{value}" for index, value in enumerate(AMOUNTS)], "Correct"),
        ([swap_marks(f"{value:,}") for value in range(700, 20_000, 97)], "Convert it to numbers"),
        (["12..5", *map(str, AMOUNTS[1:])], r"12\.\.5.*Correct"),
    ],
)
def test_ambiguous_column_is_named_with_its_remedy(values, remedy):
    with pytest.raises(ValueError, match=f"'column'.*({remedy})"):
        fit_column(values)


@pytest.mark.parametrize(
    ("training", "later"),
    [
        (DAYS, ["11.02.2024", "03.11.2024"]),
        (DAYS.strftime("%d/%m/%Y"), ["12/31/2024"]),
        (list(map("${}".format, AMOUNTS)), ["€5"]),
        (list(map("{}%".format, AMOUNTS)), [0.5]),
        (list(map("{:,}".format, AMOUNTS)), ["1,5"]),
        (AMOUNTS, ["1,234"]),
        (AMOUNTS, DAYS),
        (["01", "1", "A"] * 9, [1]),
    ],
)
def test_value_that_training_does_not_explain_is_refused(training, later):
    with pytest.raises(ValueError, match="'column'"):
        convert_column(fit_column(training), later)


@pytest.mark.parametrize(
    "levels",
    [
        ["01", "02", "2A"],
        ["250.0", "401.10", "V45"],
        ["TRUE", "FALSE", "maybe"],
        ["NA", "EU", "US"],
    ],
)
def test_levels_match_after_csv_type_inference(levels):
    classifier = fit_column(levels * 20)
    parsed = pd.read_csv(io.StringIO("\n".join(["column", *levels[:2]])))["column"]
    codes = convert_column(classifier, parsed).astype(int)
    assert classifier.categories_["column"][codes].tolist() == levels[:2] and codes.min() >= 0


def test_case_and_unicode_form_matter_only_if_training_held_both():
    classifier = fit_column(["Zürich", "ms", "MS"] * 20)
    later = ["ZÜRICH", unicodedata.normalize("NFD", "Zürich"), "MS", "ms", "Ms", " "]
    assert_array_equal(convert_column(classifier, later), [1, 1, 0, 2, -1, np.nan])


def test_large_integers_stay_distinct_beside_a_null():
    accounts = (2**60 + np.arange(4)).tolist()
    classifier = fit_column(accounts * 20, categorical_features=["column"])
    later = pl.DataFrame({"column": [*accounts, 2**60 + 5, None]})
    assert_array_equal(classifier.to_numeric(later)[:, 0], [0, 1, 2, 3, -1, np.nan])


@pytest.mark.parametrize("build_estimator", [build_mlp, build_net])
@pytest.mark.parametrize("names", [[2024, 2023], [2023, 2025]])
def test_integer_names_are_checked(build_estimator, names):
    frame = pd.DataFrame(rng.normal(size=(200, 2)), columns=[2023, 2024])
    with pytest.raises(ValueError, match="same order"):
        build_estimator(n_classes=2).fit(frame, y).predict(frame.set_axis(names, axis=1))


def test_net_reads_spelled_numbers_from_any_library():
    clean = pd.DataFrame({"amount": AMOUNTS / 1e6})
    spelled = pl.DataFrame({"amount": [swap_marks(f"{value} €") for value in clean["amount"]]})
    first, second = (build_net(n_classes=2).fit(each, y) for each in (clean, spelled))
    assert_same_predictions(first, second, spelled)


def test_describe_columns_shows_how_each_is_read():
    columns = {
        "amount": ["?", *(swap_marks(f"{value:,.2f} €") for value in AMOUNTS[1:])],
        "day": DAYS.strftime("%d.%m.%Y"),
        "time": LOCAL_TIMES,
        "plan": ["free", "team", None, "team"] * 50,
        "note": [f"parcel {index} was {('late', 'lost')[index % 2]}" for index in range(200)],
        "key": [f"k{index}" for index in range(200)],
        "blank": None,
    }
    table = build_mlp(max_epochs=1).fit(pd.DataFrame(columns), y).describe_columns()
    kinds = ["numeric", "datetime", "datetime", "categorical", "text", "identifier", "empty"]
    assert table["kind"].to_dict() == dict(zip(columns, kinds, strict=True))
    assert table["format"].tolist()[:3] == ["1234,5 €", "%d.%m.%Y", "Europe/Paris"]
    assert table["levels"].dropna().tolist() == [2, 4, 0] and table["markers"].iloc[0] == ["?"]
    assert table["missing_fraction"].tolist() == [0.005, 0, 0, 0.25, 0, 0, 1]


def test_describe_columns_covers_an_array():
    array = np.column_stack([AMOUNTS, np.where(y, np.arange(200) % 3, np.nan)])
    table = build_mlp(categorical_features=[1]).fit(array, y).describe_columns()
    assert table.loc[1, ["kind", "levels", "missing_fraction"]].tolist() == ["categorical", 3, 0.5]
