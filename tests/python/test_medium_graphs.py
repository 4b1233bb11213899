"""Random graphs of 10^4 to 10^6 elements against PyTorch in float64, in values and gradients."""

import contextlib

import pytest

from graphs.case import Case, build
from graphs.modes import USUAL_MODES, fails
from graphs.program import Unfit
from ranks import needs_mpi

# These take a maximum of values that their gradient computes again.
SEEDS_WITH_TWINS = [97, 299, 351, 420]


@pytest.mark.parametrize("seed", [*range(60), *SEEDS_WITH_TWINS])
def test_values_and_gradients(seed):
    program = build(seed)
    case = Case(program, program.outputs)
    problems = {}
    for mode in USUAL_MODES:
        with contextlib.suppress(Unfit):
            problems[mode] = fails(mode, seed, case)
    if not problems:
        pytest.skip("the graph is too ill-conditioned to compare")
    assert not any(problems.values()), problems


@needs_mpi
@pytest.mark.parametrize("seed", range(60, 78))
def test_random_grids_on_several_ranks(seed):
    program = build(seed)
    try:
        assert not fails("spread", seed, Case(program, program.outputs))
    except Unfit:
        pytest.skip("the graph is too ill-conditioned to compare")
