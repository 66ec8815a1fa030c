"""Each plot of `ScheduleDisplay`, drawn from a tidy table. It needs matplotlib."""

from itertools import cycle
from typing import Any

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, PercentFormatter
lazy import pandas as pd

# Okabe and Ito's colors, which stay apart for color-blind readers.
COLORS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"]
MARKERS = "s^Dv<>P"
MAX_MARKERS = 12
BASELINE_STYLE = {"color": "black", "linestyle": "--", "marker": "o"}
COST_LABELS = {
    "rows": "Samples trained on",
    "passes": "Passes over the training set",
    "seconds": "Seconds",
    "epochs": "Epochs",
}
LEGEND_OUTSIDE = {"loc": "center left", "bbox_to_anchor": (1, 0.5)}


def draw_scores(ax: Axes, data: pd.DataFrame, x: str, score_name: str) -> list[Any]:
    lines = _draw_lines(ax, data, x, "score")
    if "error" in data:
        for line, (_, curve) in zip(lines, data.groupby("name", sort=False), strict=True):
            low, high = curve["score"] - curve["error"], curve["score"] + curve["error"]
            ax.fill_between(curve[x], low, high, color=line.get_color(), alpha=0.12, linewidth=0)
        ax.set_xscale("log")
        is_wide = data[x].max() > 1000 * data[x].min()
        ax.xaxis.set_major_locator(LogLocator(subs=(1,) if is_wide else (1, 2, 5)))
        ax.xaxis.set_minor_formatter(NullFormatter())
        score_name += " (mean ± standard error)" if data["error"].notna().any() else ""
    else:
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=x in ("rows", "epochs")))
    ax.xaxis.set_major_formatter(lambda value, _: f"{value:,.10g}")
    ax.set_xlabel(COST_LABELS[x])
    ax.set_ylabel(score_name, parse_math=False)
    return lines


def draw_rows(ax: Axes, data: pd.DataFrame) -> list[Any]:
    lines = _draw_lines(ax, data, "epochs", "share")
    _format_fraction_axes(ax, "Training samples selected", top=max(1, data["share"].max()) + 0.04)
    return lines


def draw_boxes(ax: Axes, data: pd.DataFrame) -> list[Any]:
    fractions = data.pivot(index="epochs", columns="box", values="share").fillna(0)
    edges = [fractions.index[0] - 0.5, *(fractions.index + 0.5)]
    steps = pd.concat([fractions, fractions.tail(1)]).to_numpy().T
    colors = colormaps["viridis"].resampled(len(steps))(range(len(steps)))
    areas = ax.stackplot(edges, steps, colors=colors, step="post", linewidth=0)
    ax.set_xlim(edges[0], edges[-1])
    _format_fraction_axes(ax, "Training samples, after the epoch", top=1)
    _draw_legend(
        ax, areas[::-1], [f"box {box}" for box in fractions.columns[::-1]], **LEGEND_OUTSIDE
    )
    return list(areas)


def draw_map(ax: Axes, data: pd.DataFrame) -> list[Any]:
    size = min(16, max(1.5, 16_000 / len(data)))
    styles: dict[str, Any] = {
        "not flagged": (~data["is_label_issue"], COLORS[0], "o"),
        "label issue": (data["is_label_issue"], COLORS[1], "X"),
    }
    points = [
        ax.scatter(
            data.loc[mask, "variability"],
            data.loc[mask, "confidence"],
            s=size * (2 if marker == "X" else 1),
            color=color,
            marker=marker,
            alpha=0.7,
            linewidths=0,
            rasterized=True,  # A vector file of a million points would not open.
        )
        for mask, color, marker in styles.values()
    ]
    ax.set_xlabel("Variability (standard deviation over the epochs)")
    ax.set_ylabel("Confidence (mean probability of the label)")
    ax.set_ylim(-0.02, 1.02)
    names = [f"{name} ({mask.sum():,})" for name, (mask, *_) in styles.items()]
    above = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "ncols": 2}
    _draw_legend(ax, points, names, markerscale=(40 / size) ** 0.5, **above)
    return points


def _draw_lines(ax: Axes, data: pd.DataFrame, x: str, y: str) -> list[Any]:
    styles = zip(cycle(COLORS), cycle(MARKERS))
    lines, names = [], []
    for name, curve in data.groupby("name", sort=False):
        style: dict[str, Any] = BASELINE_STYLE
        if name != "none":
            style = dict(zip(("color", "marker"), next(styles), strict=True))
        every = -(-len(curve) // MAX_MARKERS)
        lines += ax.plot(curve[x], curve[y], markersize=4, markevery=every, **style)
        names.append(name)
    ax.grid(alpha=0.25)
    _draw_legend(ax, lines, names, **LEGEND_OUTSIDE)
    return lines


def _format_fraction_axes(ax: Axes, label: str, top: float) -> None:
    ax.set(xlabel="Epoch", ylabel=label, ylim=(0, top))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.yaxis.set_major_formatter(PercentFormatter(1))


def _draw_legend(ax: Axes, handles: list[Any], names: list[str], **options: Any) -> None:
    """Show names as they are: matplotlib would typeset "$" and hide a leading "_"."""
    legend = ax.legend(handles, [" "] * len(names), frameon=False, **options)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, parse_math=False)
