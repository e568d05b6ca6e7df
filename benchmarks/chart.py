"""Draws a suite's ratios: a row for each case, and a marker for each implementation."""

import statistics

_MARKERS = "osD^v*"


def save_chart(ratios, implementations, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1.4 + 0.3 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    rows = [*map(str, ratios), "Geometric mean"]
    for index, column in enumerate(zip(*ratios.values(), strict=True)):
        values = [*column, statistics.geometric_mean(column)]
        axes.plot(
            values, rows, _MARKERS[index % len(_MARKERS)], label=implementations[index], alpha=0.85
        )
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log")
    axes.set_xticks(ticks := [1, 1.5, 2, 3, 5, 7, 10, 15], [f"{tick}×" for tick in ticks])
    axes.minorticks_off()
    axes.set_xlabel("Speed, as a multiple of the fastest Kymatio's")
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=len(implementations), frameon=False, fontsize=9)
    figure.savefig(path, dpi=110)
