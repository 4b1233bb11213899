"""Builds libweft from the tree around this folder, and puts it in the package."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from setuptools import setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py
from setuptools.dist import Distribution

TOP = Path(__file__).resolve().parents[1]
BUILD = TOP / os.environ.get("WEFT_BUILD", "build")


def build_library() -> Path:
    """A build folder that is configured already keeps its options."""
    if not (TOP / "configure").exists():
        subprocess.run(["autoreconf", "--install"], cwd=TOP, check=True)
    if not (BUILD / "Makefile").exists():
        BUILD.mkdir(parents=True, exist_ok=True)
        subprocess.run([TOP / "configure", "--disable-static"], cwd=BUILD, check=True)
    jobs = os.environ.get("WEFT_JOBS", len(os.sched_getaffinity(0)))
    subprocess.run(["make", "--silent", f"--jobs={jobs}"], cwd=BUILD, check=True)
    return BUILD / ".libs/libweft.so"


def read_version() -> str:
    found = re.search(r"AC_INIT\(\[weft\], *\[(.+?)\]", (TOP / "configure.ac").read_text())
    assert found
    return found[1]


class BuildWithLibrary(build_py):
    def run(self) -> None:
        super().run()
        package = TOP / "python" if self.editable_mode else Path(self.build_lib)
        shutil.copy(build_library(), package / "weft/libweft.so")


class PlatformDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


class WheelForAnyPython(bdist_wheel):
    """The library is loaded by ctypes, and so depends on no version of Python."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    version=read_version(),
    distclass=PlatformDistribution,
    cmdclass={"build_py": BuildWithLibrary, "bdist_wheel": WheelForAnyPython},
)
