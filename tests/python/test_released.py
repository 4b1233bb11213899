"""Files that released versions wrote, which must work for ever.

Each archive in tests/released is named after the commit that wrote it.
"""

import tarfile
from pathlib import Path

import numpy as np
import pytest

from command import refused, weft
from ranks import needs_mpi, on_ranks
from text_models import weights_of

ARCHIVES = Path(__file__).parents[1] / "released"


@pytest.fixture(autouse=True)
def unpacked(in_temporary_folder):
    with tarfile.open(ARCHIVES / "ac935d2.tar.gz") as archive:
        archive.extractall(filter="data")


COMMAND = "train net.onnx -i x=x.npy --target target.npy --loss mse --lr 0.01 --batch 16"
TRAIN = f"{COMMAND} --seed 1 --epochs 6 --checkpoint checkpoints -o trained.onnx".split()


def train(*words):
    return weft(*TRAIN, *words)


def assert_trained_as_expected():
    """The job began without b2, which has one element, and goes on with the tensors that it has."""
    got, wanted = weights_of("trained.onnx"), weights_of("trained-expected.onnx")
    assert got.keys() == wanted.keys()
    for name, value in wanted.items():
        np.testing.assert_allclose(got[name], value, rtol=1e-5, atol=1e-6, err_msg=name)
    assert got["b2"] == weights_of("net.onnx")["b2"]


def test_a_training_job_resumes():
    assert "resuming after step 12 of 24" in train().stderr
    assert_trained_as_expected()


def test_a_training_job_resumes_again_from_its_new_checkpoints():
    train("--steps", 17)
    assert "resuming after step 17 of 24" in train().stderr
    assert_trained_as_expected()


@needs_mpi
def test_a_training_job_resumes_on_ranks():
    on_ranks(2, *TRAIN, "--tile", 4)
    assert_trained_as_expected()


def test_a_training_job_with_other_tensors_or_data_is_refused():
    refused(*TRAIN, "--train", "b*", naming=["other tensors"])
    refused(*TRAIN, "--steps", 12, naming=["no step is left", "--resume-anyway"])
    np.save("target.npy", np.load("target.npy") + 1)
    refused(*TRAIN, naming=["the data has changed"])


def test_a_batch_job_resumes():
    result = weft("run", "lookup.onnx", "-i", "k=k.npy", "-o", "job", "--batch", 8)
    assert "resuming at row 24 of 40" in result.stderr
    got, expected = np.load("job/y.npy"), np.load("lookup-expected/y.npy")
    np.testing.assert_array_equal(got[:24], expected[:24], strict=True)
    # The other rows are computed here, by whatever processor and compiler this is.
    np.testing.assert_array_max_ulp(got, expected, 4)


def test_a_model_with_a_gradient_node_runs():
    words = ["-i", "gradient-inputs.npz", "--expect", "gradient-expected.npz"]
    assert "2 passed, 0 failed" in weft("run", "gradient.onnx", *words).stdout
