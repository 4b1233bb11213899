"""Runs a command, and then prints its wall time and peak memory as a last line of JSON.

Linux starts a child's peak at the size of its parent, so the parent must be as small as this one.
"""

import json
import os
import sys
import time


def main(command: list[str]) -> int:
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawnp(command[0], command, os.environ), 0)
    print(json.dumps({"wall_s": time.perf_counter() - start, "peak_bytes": usage.ru_maxrss * 1024}))
    return os.waitstatus_to_exitcode(status)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
