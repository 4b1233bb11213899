"""Running the weft command in the background, for tests that act while a job is under way."""

import contextlib
import os
import subprocess
import time

from command import PROGRAM


@contextlib.contextmanager
def started(*words, **options):
    """Yields the command's process, and kills it afterwards."""
    with subprocess.Popen([PROGRAM, *map(str, words)], **options) as job:
        try:
            yield job
        finally:
            job.kill()


@contextlib.contextmanager
def held_at_first_message(*words):
    """Yields a job and its stderr: a full pipe, which holds the job until the test reads it."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writing, b"\n" * 4096)
    os.set_blocking(writing, True)
    with started(*words, stderr=writing) as job, open(reading) as stderr:
        os.close(writing)
        yield job, stderr


def wait_until(condition, job):
    deadline = time.monotonic() + 200
    while not condition():
        assert job.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.01)
