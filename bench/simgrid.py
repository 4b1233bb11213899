"""Checks the placement of tasks on GPUs against StarPU's own scheduler, under SimGrid.

Nothing here runs on a GPU. Each plan's tasks, with the costs that `weft plan` gives them, are
replayed on a simulated StarPU: once on the GPUs that weft chose, and once left to dmdas. The
cores run only what a GPU cannot, so that the speedup is that of the GPUs.
"""

import argparse
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import scaling
from models import model_file

ROOT = Path(__file__).resolve().parent.parent
CORES, MOST_GPUS, BATCH = 20, 4, 2048
LINK_SHARE = 0.8  # of its peak that a link reaches, as in sched/prices/gpu_times.c
LINK_MICROSECONDS = 10
LEAST_SPEEDUP = 3
MOST_ERROR = 0.25  # of `weft plan`, against the replay
MOST_LAG = 0.1  # of weft's placement, behind dmdas

# sirocco is a node of four K40m on PCIe that StarPU's authors measured, and its flags describe it
# to `weft plan`. All its copies share one link of 10.5 GB/s.
# Any other platform is made from its flags.
PLATFORMS = {
    "sirocco": "--gpu-tflops 4.29 --gpu-tflops64 1.43 --gpu-tflops16 4.29 --gpu-memory 12079136768 "
    "--gpu-gbytes 288 --host-link-gbytes 13.1 --peer-link-gbytes 0 --memory-gbytes 10.5",
    "a100": "--gpu a100",
}
GRAPHS: dict[str, Callable[[Path], Path]] = {
    f"ResNet-50 at batch {BATCH}": lambda _: model_file("resnet50"),
    "product of 32768": lambda path: scaling.save(
        scaling.on_matrix(32768, ", float[32768, 32768] b", "y = MatMul(a, b)"), path
    ),
    "Cholesky of 65536": lambda path: scaling.save(scaling.cholesky(65536), path),
}


def output(*command: object, **options: Any) -> str:
    return str(subprocess.check_output(list(map(str, command)), text=True, **options)).strip()


def build_replay(starpu: Path, program: Path) -> Path:
    environment = os.environ | {"PKG_CONFIG_PATH": str(starpu / "lib/pkgconfig")}
    flags = output("pkg-config", "--cflags", "--libs", "starpu-1.4", env=environment).split()
    sources = [f"-I{ROOT}", f"-I{ROOT}/include", ROOT / "bench/replay.c"]
    output("cc", "-O1", "-o", program, *sources, *flags, f"-Wl,-rpath,{starpu}/lib")
    return program


def write_platform(gpus: dict[str, Any], stem: Path) -> None:
    """Writes the files by which StarPU knows a node whose GPUs each have links of their own."""
    memories = ["RAM", *(f"CUDA{i}" for i in range(MOST_GPUS))]

    def speed(source: str, target: str) -> float:
        key = "host_link_gbytes" if "RAM" in (source, target) else "peer_link_gbytes"
        return float(1e9 * LINK_SHARE * gpus[key])

    def write_table(suffix: str, figure: Callable[[str, str], float]) -> None:
        rows = [[f"{figure(a, b) if a != b else 0:e}\t" for b in memories] for a in memories]
        # StarPU discards the last row and the last column.
        text = "".join(f"{''.join(row)}nan\t\n" for row in [*rows, []])
        stem.with_suffix(suffix).write_text(text)

    write_table(".bandwidth", lambda a, b: speed(a, b) / 1e6)
    write_table(".latency", lambda _a, _b: LINK_MICROSECONDS)
    exact = {"TCP-gamma": -1, "latency-factor": 1, "bandwidth-factor": 1}
    exact |= {"weight-S": 0, "crosstraffic": 0}
    traits = {"model": "described", "memsize": gpus["memory_bytes"], "memcpy_peer": 1}
    properties = "".join(f'<prop id="{key}" value="{value}"/>' for key, value in traits.items())
    pairs = [(a, b) for a in memories for b in memories if a != b]
    hosts = ["MAIN", "RAM", *(f"CPU{i}" for i in range(CORES + MOST_GPUS))]
    lines = [
        '<?xml version="1.0"?><!DOCTYPE platform SYSTEM "https://simgrid.org/simgrid.dtd">',
        '<platform version="4.1"><config>',
        *(f'<prop id="network/{key}" value="{value}"/>' for key, value in exact.items()),
        '</config><zone id="AS0" routing="Full">',
        *(f'<host id="{name}" speed="1Gf"/>' for name in hosts),
        *(f'<host id="{name}" speed="1Gf">{properties}</host>' for name in memories[1:]),
        *(
            f'<link id="{a}-{b}" bandwidth="{speed(a, b)}Bps" latency="{LINK_MICROSECONDS}us"/>'
            for a, b in pairs
        ),
        *(
            f'<route src="{a}" dst="{b}" symmetrical="NO"><link_ctn id="{a}-{b}"/></route>'
            for a, b in pairs
        ),
        "</zone></platform>",
    ]
    stem.with_suffix(".platform.v4.xml").write_text("\n".join(lines))
    stem.with_suffix(".config").write_text(f"{CORES + MOST_GPUS}\n{MOST_GPUS}\n")


@dataclass(frozen=True)
class Times:
    predicted: float
    placed: float
    dmdas: float


@dataclass(frozen=True)
class Tools:
    weft: Path
    dry: Path
    replay: Path
    folder: Path  # StarPU's, with the platforms in bus/

    def simulate(self, platform: str, count: int, mode: str, beta: float = 1) -> float:
        settings = {
            "PERF_MODEL_DIR": self.folder,
            "HOSTNAME": platform,
            "NCPU": CORES,
            "NCUDA": count,
            "NOPENCL": 0,
            "SCHED": "dmdas",
            "SCHED_BETA": beta,
            "SILENT": 1,
            # A session's later runs reuse their memory, on the host too.
            "SIMGRID_CUDA_MALLOC_COST": 0,
            "MALLOC_SIMULATION_FOLD": 64,
        }
        environment = os.environ | {f"STARPU_{key}": str(value) for key, value in settings.items()}
        words = [mode, self.folder / "tasks", "--log=root.threshold:warning"]
        return float(output(self.replay, *words, env=environment, timeout=600))

    def compare(self, model: Path, platform: str, count: int) -> Times:
        flags = ["--workers", CORES, "--core-gflops", 100, "--gpus", count, "--prefer", "cuda"]
        shape = [f"--shape=batch={BATCH}"] if model.parent != self.folder else []
        words = [*shape, *flags, *PLATFORMS[platform].split(), "--json"]
        plan = json.loads(output(self.weft, "plan", model, *words))
        if not (self.folder / f"bus/{platform}.config").exists():
            write_platform(plan["gpus"], self.folder / "bus" / platform)
        tasks = output(self.dry, "tasks", model, BATCH, CORES, *plan["gpus"].values())
        (self.folder / "tasks").write_text(tasks)
        placed = self.simulate(platform, count, "homes")
        # dmdas multiplies a transfer's time by twice the GPUs. The second factor undoes that.
        factors = (1, 0.5 / count) if count > 1 else ()
        free = [self.simulate(platform, count, "free", beta) for beta in factors]
        return Times(plan["run_s"], placed, min(free, default=placed))


def faults(one: Times, many: Times) -> list[str]:
    checks = {
        f"under {LEAST_SPEEDUP}x": one.placed < LEAST_SPEEDUP * many.placed,
        "behind dmdas": many.placed > (1 + MOST_LAG) * many.dmdas,
        "mispredicted": not all(
            math.isclose(times.predicted, times.placed, rel_tol=MOST_ERROR) for times in (one, many)
        ),
    }
    return [name for name, fails in checks.items() if fails]


def print_table(tools: Tools, only: str) -> bool:
    """Returns whether every row met its targets."""
    columns = ["1 GPU: `weft plan`", "Replayed", "4 GPUs: `weft plan`", "Replayed", "`dmdas`"]
    print(f"| Graph | Node | {' | '.join(columns)} | Speedup |\n|---|---{'|--:' * 6}|")
    passes = True
    for name, make in GRAPHS.items():
        for platform in (each for each in PLATFORMS if only in f"{name} {each}"):
            model = make(tools.folder / "model.onnx")
            one, many = (tools.compare(model, platform, count) for count in (1, MOST_GPUS))
            seconds = (one.predicted, one.placed, many.predicted, many.placed, many.dmdas)
            cells = [name, platform, *(f"{each:.3g}" for each in seconds)]
            cells.append(", ".join([f"{one.placed / many.placed:.2f}x", *faults(one, many)]))
            print(f"| {' | '.join(cells)} |", flush=True)
            passes &= not faults(one, many)
    return passes


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run simgrid", description=__doc__)
    parser.add_argument("--weft", type=Path, required=True)
    parser.add_argument("--only", default="", help="a part of a graph's or a node's name")
    parser.add_argument("--keep", type=Path, help="a folder to leave the last list of tasks in")
    arguments = parser.parse_args()
    starpu = Path(output(ROOT / "scripts/starpu", "--simgrid"))
    with tempfile.TemporaryDirectory() as temporary:
        folder = arguments.keep or Path(temporary)
        shutil.copytree(starpu / "platforms", folder / "bus", dirs_exist_ok=True)
        replay = build_replay(starpu, folder / "replay")
        tools = Tools(arguments.weft, scaling.dry_program(arguments.weft), replay, folder)
        sys.exit(not print_table(tools, arguments.only))


if __name__ == "__main__":
    main()
