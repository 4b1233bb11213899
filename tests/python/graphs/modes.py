"""The ways to run a case. Each gives None, or says what is wrong.

default  two workers                       tile     short tiles
plain    reference kernels, no rewrites    other    some back end, worker count or memory limit
grad     first derivatives                 grad2    second derivatives, in float64
reuse    one session, from two threads     bits     the same bits on 1 and 3 workers
nan      where one NaN goes                opencl   CPU and OpenCL; it must be the first mode
mpi      2 to 4 ranks                      export   the exported gradient, in ONNX Runtime
grids    grids drawn at random             spread   the same, on 2 to 4 ranks
compiled the same bits with --compile on and off
ort      ONNX Runtime alone, as a check of the expected values
cuda     as opencl; tests/cuda-stand-in/run supplies devices where there is no GPU
"""

import random
import subprocess
import tempfile
import threading

import numpy as np
import onnxruntime as ort

from command import PROGRAM
from graphs.case import Case, judge
from graphs.program import Unfit, need
from library import import_weft

weft = import_weft()
USUAL_MODES = ("default", "tile", "grad", "other", "grids")
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "btl", "self,vader"]


def weft_model(case, order):
    model = weft.Model(case.model(order > 0))
    if order:
        model.grad("loss", case.variables)
    if order == 2:
        model.grad(case.variables[0] + "_grad", case.variables, cotangent="c")
    return model


def run_once(case, feed, order=0, **options):
    return weft.InferenceSession(weft_model(case, order), **options).run(None, feed)


def in_process(case, feed, order=0, **options):
    extra = {"c": case.weights("c", case.arrays[case.variables[0]].shape)} if order == 2 else {}
    results = run_once(case, feed | extra, order, **{"workers": 2, **options})
    return judge(case, feed, results[1:] if order else results, order)


def with_room(case, feed, order, **options):
    """A case may have more weights than its memory limit, and is then rightly refused."""
    try:
        return in_process(case, feed, order, **options)
    except weft.Error as error:
        if error.code != weft.Code.MEMORY or "memory_limit" not in options:
            raise
        return in_process(case, feed, order, **{**options, "memory_limit": "24M"})


def beside_cpu(case, feed, order, kind, seed):
    options = {"prefer": kind} if seed % 3 else {}
    if seed % 4 == 1 or seed % 6 == 0:
        options["random_grids"] = seed + 1
    return in_process(case, feed, order, devices=f"cpu,{kind}", **options)


def in_ort(model, feed):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    try:
        session = ort.InferenceSession(model, options)
        return session.run(None, {i.name: feed[i.name] for i in session.get_inputs()})
    except Exception as error:
        need("NOT_IMPLEMENTED" not in str(error))
        raise


def reuse(case, feed):
    session = weft.InferenceSession(weft_model(case, 0), workers=2, concurrent_runs=2)
    live = case.feed(7)
    out = dict(
        zip(case.outputs, (np.full_like(y, np.nan) for y in session.run(None, live)), strict=True)
    )
    for name in live:
        live[name][...] = feed[name]
    problems = [judge(case, feed, session.run(None, live, out=out))]
    problems += [f"input {n} was changed" for n in live if not np.array_equal(live[n], feed[n])]
    feeds = [feed, case.feed(7)]
    alone = [session.run(None, f) for f in feeds]

    def repeat(i):
        for _ in range(2):
            again = session.run(None, feeds[i])
            if not all(np.array_equal(a, b) for a, b in zip(alone[i], again, strict=True)):
                problems.append("a run beside another gave other bits")

    threads = [threading.Thread(target=repeat, args=(i,)) for i in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return next(filter(None, problems), None)


def same_bits(case, feed, order):
    one, more = (run_once(case, feed, order, workers=n, reproducible=True) for n in (1, 3))
    is_same = all(a.tobytes() == b.tobytes() for a, b in zip(one, more, strict=True))
    return None if is_same else "1 and 3 workers gave other bits"


def other_bits_compiled(case, feed, order):
    off, on = (run_once(case, feed, order, workers=2, compile=mode) for mode in ("off", "on"))
    is_same = all(a.tobytes() == b.tobytes() for a, b in zip(off, on, strict=True))
    return None if is_same else "compiled loops gave other bits"


def spread_of_nan(case, feed, r):
    """One NaN must reach the same results with and without the rewrites and the fast kernels."""
    # No NaN goes in a filter, since it may or may not meet the padding's zeros.
    filters = case.p.filters + case.p.transposed_filters
    names = [n for n in case.variables if n in feed and n not in filters]
    need(names)
    array = feed[r.choice(names)]
    array.flat[r.choice([0, -1, r.randrange(array.size)])] = np.nan
    fast = run_once(case, feed, workers=2)
    plain = run_once(case, feed, workers=2, backend="reference", rewrites="off")
    for name, a, b in zip(case.outputs, fast, plain, strict=True):
        if (np.isnan(a) != np.isnan(b)).any():
            return f"{name} has {np.isnan(a).sum()} NaN, and {np.isnan(b).sum()} on the plain path"


def command(*words):
    done = subprocess.run([str(w) for w in words], capture_output=True, text=True, timeout=200)
    need("whose length only a run can tell" not in done.stderr)  # a documented limit of the export
    if done.returncode:
        raise RuntimeError(f"exit status {done.returncode}: {done.stderr.strip()[:300]}")


def through_files(case, feed, order, ranks=0, flags=()):
    with tempfile.TemporaryDirectory() as folder:
        weft_model(case, order).save(path := folder + "/model.onnx")
        if not ranks:
            command(PROGRAM, "export", path, "-o", folder + "/plain.onnx")
            results = in_ort(folder + "/plain.onnx", feed)[order:]
            return judge(case, feed, results, order, slack=300)  # ONNX Runtime's long sums drift
        words = ["run", path, "--workers", 1, *flags, "-o", folder + "/out"]
        for name, array in feed.items():
            np.save(f"{folder}/{name}.npy", array)
            words += ["-i", f"{name}={folder}/{name}.npy"]
        command(*MPIRUN, "-n", ranks, PROGRAM, *words)
        names = [n + "_grad" for n in case.variables] if order else case.outputs
        return judge(case, feed, [np.load(f"{folder}/out/{n}.npy") for n in names], order)


def check(mode, seed, case, feed):
    r = random.Random(seed)
    tile, order = r.choice([7, 33]), seed % 2 if case.variables else 0
    # A few thousand tiles of one tensor at most, since each may read all those of another.
    tile = max(tile, max(case.p.values[s.name].numel() for s in case.steps) // 3000 | 1)
    ranks = 2 + seed // 2 % 3
    other = r.choice(
        [
            {"backend": "blas"},
            {"backend": "simd"},
            {"isa": "baseline"},
            {"workers": 1},
            {"workers": 3},
            {"workers": 4},
            {"reproducible": True},
            {"fast_math": True},
            {"memory_limit": "12M", "spill": tempfile.gettempdir()},
        ]
    )
    need(case.variables or mode not in ("grad", "grad2", "export"))
    need(mode != "grad2" or case.p.dtype == np.float64)
    try:
        return {
            "default": lambda: in_process(case, feed),
            "tile": lambda: in_process(case, feed, tile=tile),
            "plain": lambda: in_process(case, feed, backend="reference", rewrites="off"),
            "other": lambda: (
                (problem := with_room(case, feed, order, **other))
                and f"{other} order {order}: {problem}"
            ),
            "ort": lambda: judge(case, feed, in_ort(case.model().SerializeToString(), feed)),
            "grad": lambda: in_process(case, feed, 1, **({"tile": tile} if seed % 4 == 0 else {})),
            "grad2": lambda: in_process(case, feed, 2),
            "bits": lambda: same_bits(case, feed, order),
            "compiled": lambda: other_bits_compiled(case, feed, order),
            "nan": lambda: spread_of_nan(case, feed, r),
            "reuse": lambda: reuse(case, feed),
            "opencl": lambda: beside_cpu(case, feed, order, "opencl", seed),
            "cuda": lambda: beside_cpu(case, feed, order, "cuda", seed),
            "mpi": lambda: through_files(
                case, feed, order, ranks, ["--tile", tile] * (seed % 5 == 0)
            ),
            "grids": lambda: in_process(case, feed, order, random_grids=seed + 1),
            "spread": lambda: through_files(case, feed, order, ranks, ["--random-grids", seed + 1]),
            "export": lambda: through_files(case, feed, 1),
        }[mode]()
    except Unfit:
        raise
    except Exception as error:
        return f"{type(error).__name__}: {str(error)[:300]}"


def fails(mode, seed, case):
    """A mismatch must come again on other data: a float32 value can fall across a kink."""
    return check(mode, seed, case, case.feed(0)) and check(mode, seed, case, case.feed(1))


def shrink(mode, seed, case):
    def still(smaller):
        try:
            return smaller.steps and fails(mode, seed, smaller)
        except Unfit:
            return False

    case = next((c for s in case.steps if still(c := Case(case.p, [s.name]))), case)
    for name in [s.name for s in reversed(case.steps)]:
        if name not in case.outputs and any(s.name == name for s in case.steps):
            smaller = Case(case.p, case.outputs, case.cut | {name})
            case = smaller if still(smaller) else case
    return case
