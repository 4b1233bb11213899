"""Times gradients of long loops, and reports their peak memory. Prints a Markdown table."""

import argparse
import statistics

from runtimes import Measurement, Runtime

STATE = (1 << 18,)  # 1 MiB of float32


def row(name: str, runs: list[Measurement], note: str = "") -> None:
    seconds = statistics.median(run.seconds for run in runs)
    peak = max(run.peak_bytes for run in runs) / 2**20
    print(f"| {name} | {seconds:.2f} | {peak:.0f} | {note} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run tape", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="default: 5")
    parser.add_argument("--weft", default="build/weft", help="the program to measure")
    arguments = parser.parse_args()
    weft = Runtime("weft", (arguments.weft,))
    limited = Runtime("weft", (arguments.weft,), ("--memory-limit", "1G"))
    rounds = range(arguments.rounds)

    print("| Whole process | s | MiB | Against the forward run |\n|---|--:|--:|--:|", flush=True)
    scalar = [weft.time_process("sine-1000000-gradient", (1,)) for _ in rounds]
    row("1,000,000 steps on a scalar, gradient", scalar)
    models = ("sine-100000", "sine-100000-gradient")
    pairs = [[limited.time_process(model, STATE) for model in models] for _ in rounds]
    ratios = [gradient.seconds / forward.seconds for forward, gradient in pairs]
    spread = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    row("100,000 steps on 1 MiB, forward", [pair[0] for pair in pairs])
    row("The same, gradient, `--memory-limit 1G`", [pair[1] for pair in pairs], spread)


if __name__ == "__main__":
    main()
