"""Checks weft's outputs, times it in alternation with its peers, and prints a Markdown table."""

import argparse
import os
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

import chart
from limits import measure_limits
from models import HubUnreachableError, Shape
from runtimes import Measurement, RunError, Runtime, check_outputs, peer
from synthetic import CHAIN_LENGTHS, WIDTH

Timing = Callable[[Runtime, str, Shape], Measurement]


def runs(repeat: int) -> Timing:
    return partial(Runtime.time_runs, repeat=repeat)


@dataclass(frozen=True)
class Workload:
    """The first peer's outputs are taken as right."""

    model: str
    shape: Shape
    timing: Timing
    peers: tuple[str, ...] = ("onnxruntime",)


# weft itself, held back. These flags come last, so they override the others.
HANDICAPS = {"weft, 1 worker": ("--workers", "1"), "weft, AVX2": ("--isa", "avx2")}
ALONE, AVX2 = HANDICAPS
RIVALS = ("onnxruntime", "openvino", "pytorch")
IMAGE = (3, 224, 224)

NETWORKS = {
    "minilm-32x128": Workload("minilm", (32, 128), runs(5), (*RIVALS, ALONE, AVX2)),
    "minilm-1x128": Workload("minilm", (1, 128), runs(50), RIVALS),
    "resnet50-16": Workload("resnet50", (16, *IMAGE), runs(5), (*RIVALS, ALONE, AVX2)),
    "resnet50-1": Workload("resnet50", (1, *IMAGE), runs(30), RIVALS),
    "mobilenet-32": Workload("mobilenet", (32, *IMAGE), runs(7), (*RIVALS, ALONE)),
    "vit-4": Workload("vit", (4, *IMAGE), runs(3), (*RIVALS, ALONE)),
    "gpt2-1x512": Workload("gpt2", (1, 512), runs(3), RIVALS),
}
WORKLOADS = {
    **NETWORKS,
    "elementwise": Workload("elementwise", (4096, 4096), runs(10)),
    "branches": Workload("branches", (WIDTH,), runs(200)),
    "ten-nodes": Workload("chain-10", (WIDTH,), runs(10_000)),
    "process": Workload("chain-10", (WIDTH,), Runtime.time_process),
    "first-result": Workload("resnet50", (1, *IMAGE), Runtime.time_first_result),
    **{f"chain-{n}": Workload(f"chain-{n}", (WIDTH,), Runtime.time_process) for n in CHAIN_LENGTHS},
    **{
        f"{name}-{n}": Workload(name, (n, n), runs(1), ("pytorch", "openblas"))
        for name, n in (("dgemm", 4096), ("cholesky", 8192), ("lu", 8192), ("qr", 4096))
    },
    "gaussian-process": Workload("gaussian-process", (4096, 8), runs(1), ("pytorch",)),
    "lorenz96": Workload("lorenz96", (64,), runs(1), ("pytorch-eager", "jax-jit")),
}

HEADER = """\
| Workload | Peer | weft, ms | Peer, ms | Speed-up | Range | weft, MiB | Peer, MiB | Error | Peak |
|---|---|--:|--:|--:|--:|--:|--:|--:|--:|"""

LEGEND = """
{workers} workers. Times and speed-ups are medians of {rounds} rounds, each of which starts one
process of each runtime; the range is that of the rounds' speed-ups. The time of a chain, and of
"process", is that of the whole process. Memory is the peak resident size. A peer's process includes
Python and NumPy. The error is the largest difference between the outputs, over their largest value.
"Peak" is a network's textbook operations a second, over the multiply-add peak."""


def alternate(
    workload: Workload, runtimes: list[Runtime], rounds: int
) -> dict[Runtime, list[Measurement]]:
    """Reverses the order in every other round, so that a drifting machine favours nobody."""
    results: dict[Runtime, list[Measurement]] = {runtime: [] for runtime in runtimes}
    for round_ in range(rounds):
        for runtime in reversed(runtimes) if round_ % 2 else runtimes:
            results[runtime].append(workload.timing(runtime, workload.model, workload.shape))
    return results


def figures(ours: list[Measurement], theirs: list[Measurement], ratios: list[float]) -> list[str]:
    return [
        *(f"{statistics.median(m.seconds for m in side) * 1e3:.4g}" for side in (ours, theirs)),
        f"{statistics.median(ratios):.2f}",
        f"{min(ratios):.2f} to {max(ratios):.2f}",
        *(f"{max(m.peak_bytes for m in side) / 2**20:.0f}" for side in (ours, theirs)),
    ]


def share_of_peak(name: str, weft: Runtime, ours: list[Measurement], workers: int) -> str:
    if name not in NETWORKS:
        return ""
    flops = weft.count_flops(NETWORKS[name].model, NETWORKS[name].shape)
    rate = flops / statistics.median(m.seconds for m in ours)
    return f"{rate / measure_limits(workers).flops:.0%}"


def compare(
    name: str, weft: Runtime, rounds: int, workers: int, against: str | None
) -> dict[str, float]:
    """Prints a row for each peer, or for the other build alone, and returns the speed-ups."""
    workload = WORKLOADS[name]
    peers = [
        replace(weft, name=other, flags=weft.flags + HANDICAPS[other])
        if other in HANDICAPS
        else peer(other, *weft.flags)
        for other in workload.peers
    ]
    if against:
        peers = [replace(weft, name=against, program=(against,))]
    got, expected = (r.outputs(workload.model, workload.shape) for r in (weft, peers[0]))
    error = check_outputs(got, expected)
    results = alternate(workload, [weft, *peers], rounds)
    ours, speedups = results[weft], {}
    checks = [f"{error:.0e}", share_of_peak(name, weft, ours, workers)]
    for other in peers:
        ratios = [b.seconds / a.seconds for a, b in zip(ours, results[other], strict=True)]
        speedups[other.name] = statistics.median(ratios)
        cells = [name, other.name, *figures(ours, results[other], ratios), *checks]
        print(f"| {' | '.join(cells)} |", flush=True)
        checks = ["", ""]
    return speedups


def summarise(speedups: dict[str, dict[str, float]], chart_path: Path | None) -> None:
    rows = {name: {p: row[p] for p in RIVALS} for name, row in speedups.items() if name in NETWORKS}
    if not rows:
        return
    columns = {rival: [row[rival] for row in rows.values()] for rival in RIVALS}
    columns["the fastest of each"] = [min(row.values()) for row in rows.values()]
    print(f"\nSpeed-ups on {len(rows)} networks, as the geometric mean and the least:")
    for rival, column in columns.items():
        print(f"  over {rival}: {statistics.geometric_mean(column):.2f}, {min(column):.2f}")
    if chart_path:
        chart.draw(rows, chart_path)


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/run", description=__doc__, epilog=f"workloads: {', '.join(WORKLOADS)}"
    )
    parser.add_argument(
        "patterns", nargs="*", metavar="WORKLOAD", help="a name, its start, a pattern, or networks"
    )
    parser.add_argument("--rounds", type=positive, default=5, help="default: 5")
    cores = len(os.sched_getaffinity(0))
    parser.add_argument("--workers", type=positive, default=cores, help="default: all cores")
    parser.add_argument("--weft", default="build/weft", help="the program to measure")
    parser.add_argument("--against", metavar="WEFT", help="another build, in place of the peers")
    parser.add_argument("--chart", type=Path, help="draw the networks' speed-ups in this SVG file")
    arguments = parser.parse_args()

    arguments.names = [] if arguments.patterns else list(WORKLOADS)
    for pattern in arguments.patterns:
        names = [n for n in WORKLOADS if fnmatch(n, pattern) or n.startswith(f"{pattern}-")]
        names = list(NETWORKS) if pattern == "networks" else names
        if not names:
            parser.error(f"no workload matches '{pattern}'; there are {', '.join(WORKLOADS)}")
        arguments.names += names
    return arguments


def main() -> int:
    arguments = parse_arguments()
    weft = Runtime("weft", (arguments.weft,), ("--workers", str(arguments.workers)))
    status, speedups = 0, {}
    print(HEADER, flush=True)
    for name in arguments.names:
        try:
            speedups[name] = compare(
                name, weft, arguments.rounds, arguments.workers, arguments.against
            )
        except (RunError, HubUnreachableError) as error:
            print(f"{name}: {error}", file=sys.stderr)
            status = 1
    print(LEGEND.format(workers=arguments.workers, rounds=arguments.rounds))
    if not arguments.against:
        summarise(speedups, arguments.chart)
    elif speedups:
        mean = statistics.geometric_mean(row[arguments.against] for row in speedups.values())
        print(f"\nThe geometric mean of the speed-ups: {mean:.3f}")
    return status


if __name__ == "__main__":
    sys.exit(main())
