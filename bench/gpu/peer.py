"""What eager.py and jitted.py share. Each times check-node's rows as measure.c times weft.

    python eager.py RUNS SECONDS <ROWS

A line of ROWS is "NUMBER WORKLOAD TYPE SIZE cpu|cuda WORKERS". For each row that it can run, a peer
prints the number and its seconds at once, since check-node may stop it before the last.
"""

import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

WARM_UP_RUNS = 2
IMAGE_SIDE, CLASS_COUNT, TOKEN_COUNT, VOCABULARY = 224, 1000, 128, 30522
BLOCK_COUNTS = (3, 4, 6, 3)
LAYERS, HEADS, WIDTH = 6, 12, 384
STENCIL_STEPS = 8
RATE, MOMENTUM = 1e-3, 0.9


@dataclass(frozen=True)
class Row:
    workload: str
    dtype: str
    size: int
    device: str
    workers: int | None


def median_seconds(run: Callable[[], object]) -> float:
    runs, deadline = int(sys.argv[1]), time.perf_counter() + float(sys.argv[2])
    for _ in range(min(WARM_UP_RUNS, runs)):
        run()
        if time.perf_counter() > deadline:
            break
    times: list[float] = []
    while not times or (len(times) < runs and time.perf_counter() < deadline):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def serve(measure: Callable[[Row], list[float]]) -> None:
    """`measure` gives no figure for a row that it cannot run. Equal rows are measured once."""
    known: dict[Row, list[float]] = {}
    for line in sys.stdin:
        number, workload, dtype, size, device, workers = line.split()
        row = Row(workload, dtype, int(size), device, int(workers) if workers.isdigit() else None)
        try:
            known[row] = known.get(row) or measure(row)
        except Exception as error:  # such as a full GPU, which should not cost the later rows
            print(f"{sys.argv[0]}: {workload}: {error}"[:300], file=sys.stderr)
        if known.get(row):
            print(number, *(f"{seconds:.6f}" for seconds in known[row]), flush=True)
