"""Checks weft's outputs, times it in alternation with its peers, and prints a Markdown table."""

import argparse
import os
import statistics
import sys
from dataclasses import dataclass
from fnmatch import fnmatch

from models import HubUnreachableError, Shape
from runtimes import Measurement, RunError, Runtime, check_outputs, peer
from synthetic import CHAIN_LENGTHS, WIDTH


@dataclass(frozen=True)
class Workload:
    """`repeat` runs are timed in each process; with None, the whole process is timed instead.

    The first peer's outputs are taken as right."""

    model: str
    shape: Shape
    repeat: int | None
    peers: tuple[str, ...] = ("onnxruntime",)

    def time(self, runtime: Runtime) -> Measurement:
        if self.repeat is None:
            return runtime.time_process(self.model, self.shape)
        return runtime.time_runs(self.model, self.shape, self.repeat)


WORKLOADS = {
    "minilm-32x128": Workload("minilm", (32, 128), repeat=5),
    "minilm-1x128": Workload("minilm", (1, 128), repeat=100),
    "resnet50-16": Workload("resnet50", (16, 3, 224, 224), repeat=5),
    "resnet50-1": Workload("resnet50", (1, 3, 224, 224), repeat=50),
    "mobilenet-32": Workload("mobilenet", (32, 3, 224, 224), repeat=10),
    **{f"chain-{n}": Workload(f"chain-{n}", (WIDTH,), repeat=None) for n in CHAIN_LENGTHS},
    **{
        f"{name}-{n}": Workload(name, (n, n), repeat=1, peers=("pytorch", "openblas"))
        for name, n in (("dgemm", 4096), ("cholesky", 8192), ("lu", 8192), ("qr", 8192))
    },
    "gaussian-process": Workload("gaussian-process", (4096, 8), repeat=1, peers=("pytorch",)),
    "lorenz96": Workload("lorenz96", (64,), repeat=1, peers=("pytorch-eager", "jax-jit")),
}

HEADER = """\
| Workload | Peer | weft, ms | Peer, ms | Speed-up | Range | weft, MiB | Peer, MiB | Error |
|---|---|--:|--:|--:|--:|--:|--:|--:|"""

LEGEND = """
{workers} workers. Times and speed-ups are medians of {rounds} rounds, each of which starts one
process of each runtime; the range is that of the rounds' speed-ups. A chain's time is that of the
whole process, loading included. Memory is the peak resident size. A peer's process includes Python
and NumPy. The error is the largest difference between the outputs, over their largest value."""


def alternate(
    workload: Workload, runtimes: list[Runtime], rounds: int
) -> dict[Runtime, list[Measurement]]:
    """Reverses the order in every other round, so that a drifting machine favours nobody."""
    results: dict[Runtime, list[Measurement]] = {runtime: [] for runtime in runtimes}
    for round_ in range(rounds):
        for runtime in reversed(runtimes) if round_ % 2 else runtimes:
            results[runtime].append(workload.time(runtime))
    return results


def figures(ours: list[Measurement], theirs: list[Measurement]) -> list[str]:
    ratios = [b.seconds / a.seconds for a, b in zip(ours, theirs, strict=True)]
    return [
        *(f"{statistics.median(m.seconds for m in side) * 1e3:.1f}" for side in (ours, theirs)),
        f"{statistics.median(ratios):.2f}",
        f"{min(ratios):.2f} to {max(ratios):.2f}",
        *(f"{max(m.peak_bytes for m in side) / 2**20:.0f}" for side in (ours, theirs)),
    ]


def compare(name: str, weft: Runtime, rounds: int) -> None:
    workload = WORKLOADS[name]
    peers = [peer(peer_name, *weft.flags) for peer_name in workload.peers]
    error = check_outputs(*(r.outputs(workload.model, workload.shape) for r in (weft, peers[0])))
    results = alternate(workload, [weft, *peers], rounds)
    for other in peers:
        cells = [name, other.name, *figures(results[weft], results[other]), f"{error:.0e}"]
        print(f"| {' | '.join(cells)} |", flush=True)


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/run", description=__doc__, epilog=f"workloads: {', '.join(WORKLOADS)}"
    )
    parser.add_argument(
        "patterns", nargs="*", metavar="WORKLOAD", help="a name, its start, or a shell pattern"
    )
    parser.add_argument("--rounds", type=positive, default=5, help="default: 5")
    cores = len(os.sched_getaffinity(0))
    parser.add_argument("--workers", type=positive, default=cores, help="default: all cores")
    parser.add_argument("--weft", default="build/weft", help="the program to measure")
    arguments = parser.parse_args()

    arguments.names = [] if arguments.patterns else list(WORKLOADS)
    for pattern in arguments.patterns:
        names = [n for n in WORKLOADS if fnmatch(n, pattern) or n.startswith(f"{pattern}-")]
        if not names:
            parser.error(f"no workload matches '{pattern}'; there are {', '.join(WORKLOADS)}")
        arguments.names += names
    return arguments


def main() -> int:
    arguments = parse_arguments()
    weft = Runtime("weft", (arguments.weft,), ("--workers", str(arguments.workers)))
    status = 0
    print(HEADER, flush=True)
    for name in arguments.names:
        try:
            compare(name, weft, arguments.rounds)
        except (RunError, HubUnreachableError) as error:
            print(f"{name}: {error}", file=sys.stderr)
            status = 1
    print(LEGEND.format(workers=arguments.workers, rounds=arguments.rounds))
    return status


if __name__ == "__main__":
    sys.exit(main())
