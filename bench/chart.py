"""Draws speed-ups as bars: a group for each workload, and in it a bar for each peer."""

from pathlib import Path


def draw(speedups: dict[str, dict[str, float]], path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    peers = list(next(iter(speedups.values())))
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    axes = figure.subplots()
    width = 0.8 / len(peers)
    for index, peer in enumerate(peers):
        places = [i - 0.4 + (index + 0.5) * width for i in range(len(speedups))]
        bars = axes.bar(places, [row[peer] for row in speedups.values()], width, label=peer)
        axes.bar_label(bars, fmt="%.1f", fontsize=8)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_xticks(range(len(speedups)), list(speedups), fontsize=8)
    axes.set_ylabel("The peer's time over weft's")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(peers), frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "weft"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
