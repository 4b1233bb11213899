"""What this machine can do at best, to set measured rates against."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

from models import CACHE


@dataclass(frozen=True)
class Limits:
    """Float32 operations a second, and bytes read or written in memory a second."""

    flops: float
    bytes: float


def measure_limits(threads: int) -> Limits:
    source, program = Path(__file__).with_name("peak.c"), CACHE / "peak"
    CACHE.mkdir(parents=True, exist_ok=True)
    flags = ["-O2", "-march=native", "-ffp-contract=fast", "-fopenmp"]
    subprocess.run(["cc", *flags, source, "-o", program], check=True)
    return Limits(**json.loads(subprocess.check_output([program, str(threads)])))
