"""weft train as a job: its data, its checkpoints, and what it refuses."""

import csv
import os
import random
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from safetensors import safe_open

from command import PROGRAM, feed, files_under, floats, node, port, refused, save_model, weft
from ranks import launch, messages, needs_mpi, on_ranks
from text_models import weights_of

ROWS = 50


def classifier(seed=0, batch="batch", rows=ROWS):
    """A model with BatchNorm and Dropout, its data, and the command that trains it."""
    constants = {"w1": floats(6, 8, seed=seed), "w2": floats(8, 3), "ratio": np.float32(0.25)}
    constants |= {"scale": floats(8), "shift": floats(8, seed=1)}
    constants |= {"mean": np.zeros(8, np.float32), "variance": np.ones(8, np.float32)}
    nodes = [
        node("MatMul", ["x", "w1"], ["a"]),
        node("BatchNormalization", ["a", "scale", "shift", "mean", "variance"], ["b"]),
        node("Dropout", ["b", "ratio"], ["c"]),
        node("MatMul", ["c", "w2"], ["y"]),
    ]
    save_model(nodes, [port("x", [batch, 6])], [port("y", [batch, 3])], constants)
    np.save("labels.npy", np.arange(rows) % 3)
    return ["train", "model.onnx", *feed(x=floats(rows, 6)), "--target", "labels.npy", "-o", "out"]


def column(name, path="log.csv"):
    with open(path) as log:
        return [row[name] for row in csv.DictReader(log)]


def checkpoints():
    return sorted(Path("saved").glob("step-*.safetensors"))


def interrupt(words, number, delay):
    """Signals the job soon after it has written a new checkpoint. Returns its status."""
    before = checkpoints()
    with subprocess.Popen([PROGRAM, *map(str, words)], stdout=subprocess.DEVNULL) as job:
        while checkpoints() == before and job.poll() is None:
            time.sleep(0.002)
        time.sleep(delay)
        job.send_signal(number)
        return job.wait(timeout=300)


def test_a_job_killed_at_random_moments_ends_with_the_same_bits():
    words = [*classifier(), "--batch", 4, "--accumulate", 2, "--seed", 3, "--log", "log.csv"]
    # The interrupted runs have no end within reach, so the rate must not depend on the end.
    words += ["--warmup", 10**6, "--lr", 10]
    saving = [*words, "--checkpoint", "saved", "--checkpoint-every", 5]
    draw = random.Random(0)
    for number in [signal.SIGTERM, signal.SIGKILL, signal.SIGUSR1, signal.SIGKILL] * 2:
        status = interrupt([*saving, "--steps", 10**6], number, draw.random() / 100)
        assert status == (-number if number == signal.SIGKILL else 75)
        assert not Path("out").exists()
    last = int(checkpoints()[-1].stem.removeprefix("step-"))
    assert f"resuming after step {last} " in weft(*saving, "--steps", last + 9).stderr
    resumed, losses = Path("out").read_bytes(), column("loss")
    assert len(list(Path("saved").iterdir())) == 2

    weft(*words, "--steps", last + 9)
    assert Path("out").read_bytes() == resumed
    assert column("loss") == losses


def test_a_damaged_checkpoint_falls_back_to_the_one_before():
    words = [*classifier(), "--steps", 6, "--checkpoint", "saved", "--checkpoint-every", 2]
    weft(*words)
    wanted = Path("out").read_bytes()
    with safe_open(checkpoints()[-1], "numpy") as saved:
        assert saved.metadata()["step"] == "6"
        assert np.array_equal(saved.get_tensor("value/w1"), weights_of("out")["w1"])
    whole = checkpoints()[-1].read_bytes()
    for damaged in (whole[:-40] + bytes([whole[-40] ^ 1]) + whole[-39:], whole[:-1], b""):
        checkpoints()[-1].write_bytes(damaged)
        messages = weft(*words).stderr
        assert "damaged" in messages
        assert "resuming after step 4 " in messages
        assert Path("out").read_bytes() == wanted
    for path in checkpoints():
        path.write_bytes(whole[1:])
    assert "no good checkpoint" in weft(*words, status=1).stderr
    assert len(checkpoints()) == 2


def test_a_checkpoint_of_another_job_is_refused():
    words = [*classifier(), "--steps", 2, "--checkpoint", "saved", "--seed", 0]
    weft(*words)
    for flags, text in [
        (["--batch", 5], "its batch is 32, not 5"),
        (["--seed", 1], "its seed is 0, not 1"),
        (["--optimizer", "sgd"], "its optimizer is adamw, not sgd"),
        (["--freeze", "w1"], "other tensors"),
        (["--steps", 1], "past this job's last"),
        (["--lr", 0.5], "settings have changed since this checkpoint, and no step is left"),
    ]:
        assert text in weft(*words, *flags, status=1).stderr
    assert "settings have changed" in weft(*words, "--lr", 0.5, "--steps", 3).stderr
    classifier(seed=1)
    assert "from another model" in weft(*words, status=1).stderr


@pytest.mark.parametrize("name", ["labels.npy", "x.npy"])
def test_mended_data_never_gets_the_old_weights(name):
    words = [*classifier(rows=20_000), "--batch", 5000, "--checkpoint", "saved"]
    weft(*words)
    Path("out").unlink()
    data = np.load(name)
    data[12_345] = data[12_346]
    np.save(name, data)
    refused(*words, naming=["saved/step-", "the data has changed", "remove", "--resume-anyway"])
    refused(*words, "--epochs", 2, naming=["the data has changed"])


def test_the_same_data_in_a_new_file_resumes():
    words = [*classifier(), "--checkpoint", "saved"]
    weft(*words)
    Path("x.npy").unlink()
    classifier()
    assert "resuming after step 2 of 4" in weft(*words, "--epochs", 2).stderr


def stop_early(words):
    """Sends SIGTERM at the job's start. The log is a pipe, whose opening holds the job there."""
    os.mkfifo("pipe")
    command = [PROGRAM, *map(str, words), "--log", "pipe"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as job:
        next(line for line in job.stderr if "to an epoch of" in line)
        job.terminate()
        Path("pipe").read_text()
        message = job.stderr.read()
    Path("pipe").unlink()
    assert job.returncode == 75, message
    return message


def test_sigterm_without_a_folder_saves_beside_the_output():
    Path("results").mkdir()
    words = [*classifier(), "--epochs", 3, "--seed", 1, "-o", "results/out"]
    message = stop_early(words)
    (folder,) = Path("results").iterdir()
    assert f"after step 1; the state is in {folder}, and the same command goes on" in message
    assert "after step 2;" in stop_early(words)

    assert "resuming" not in weft(*words, "--lr", 0.5).stderr
    assert "resuming after step 2 of 6" in weft(*words).stderr
    assert files_under("results") == ["results/out"]
    assert not folder.exists()
    weft(*words, "-o", "alone")
    assert Path("alone").read_bytes() == Path("results/out").read_bytes()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_that_also_ends_the_reader_of_the_output_loses_nothing(number):
    os.mkfifo("pipe")
    command = [PROGRAM, *map(str, classifier()), "--epochs", "3", "--log", "pipe"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as job:
        next(line for line in job.stdout if b"to an epoch of" in line)
        job.stdout.close()
        job.send_signal(number)
        Path("pipe").read_text()
    assert job.returncode == 75
    assert len(list(Path().glob("out.stopped-*/step-*"))) == 1


def test_a_checkpoint_refuses_another_prediction():
    nodes = [node("MatMul", ["x", "w"], ["y"]), node("Neg", ["y"], ["z"])]
    outputs = [port("y", ["n", 3]), port("z", ["n", 3])]
    save_model(nodes, [port("x", ["n", 6])], outputs, {"w": floats(6, 3)})
    np.save("labels.npy", np.arange(8) % 3)
    words = ["train", "model.onnx", *feed(x=floats(8, 6)), "--target", "labels.npy", "-o", "out"]
    weft(*words, "--checkpoint", "saved")
    refused(*words, "--checkpoint", "saved", "--prediction", "z", naming=["another prediction"])


def seed_of(result):
    return re.search(r"with seed (\d+)", result.stderr)[1]


def test_each_job_draws_a_seed_unless_it_is_given_one():
    def trained(*flags):
        return seed_of(weft(*words, *flags)), Path("out").read_bytes()

    words = [*classifier(), "--shuffle", "off"]
    seed, model = trained()
    assert trained()[1] != model
    assert trained("--seed", seed) == (seed, model)
    assert trained("--reproducible") == trained("--reproducible", "--seed", 0)


def test_a_resumed_job_keeps_the_seed_that_it_drew():
    words = [*classifier(), "--steps", 5]
    seed = seed_of(weft(*words, "--steps", 2, "--checkpoint", "saved"))
    assert seed_of(weft(*words, "--checkpoint", "saved")) == seed
    weft(*words, "--seed", seed, "-o", "alone")
    assert Path("alone").read_bytes() == Path("out").read_bytes()


def test_a_nan_in_the_data_stops_the_job_with_its_state_intact():
    words = [*classifier(), "--batch", 10, "--shuffle", "off", "--seed", 0]
    weft(*words)
    wanted = Path("out").read_bytes()
    Path("out").unlink()
    x = floats(ROWS, 6)
    feed(x=np.where(np.arange(ROWS)[:, None] == 33, np.nan, x))
    messages = weft(*words, "--checkpoint", "saved", status=1).stderr
    assert "step 4: the loss is not finite" in messages
    assert "last good state, after step 3" in messages
    assert not Path("out").exists()
    feed(x=x)
    refused(*words, "--checkpoint", "saved", naming=["the data has changed"])
    assert "after step 3" in weft(*words, "--checkpoint", "saved", "--resume-anyway").stderr
    assert Path("out").read_bytes() == wanted


def test_a_state_that_has_diverged_is_not_saved():
    words = [*classifier(), "--optimizer", "sgd", "--lr", 1e30, "--epochs", 9]
    assert "diverged" in weft(*words, "--checkpoint", "saved", status=1).stderr
    assert not checkpoints()
    assert not Path("out").exists()


def deep_classifier(rows, width, depth):
    """In float64, and large enough to be cut into tasks."""
    nodes, constants = [], {}
    for i in range(depth):
        constants[f"w{i}"] = floats(width, width, seed=i, dtype=np.float64) / width**0.5
        nodes += [node("MatMul", [f"x{i}", f"w{i}"], [f"s{i}"])]
        nodes += [node("Tanh", [f"s{i}"], [f"x{i + 1}"])]
    ports = [[port(name, None, TensorProto.DOUBLE)] for name in ("x0", f"x{depth}")]
    save_model(nodes, *ports, constants)
    np.save("labels.npy", np.arange(rows) % width)
    inputs = feed(x0=floats(rows, width, dtype=np.float64))
    return ["train", "model.onnx", *inputs, "--target", "labels.npy", "--batch", rows]


def assert_same_weights(path, other):
    for got, wanted in zip(weights_of(path).values(), weights_of(other).values(), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-9)


def test_activations_spill_under_a_memory_limit():
    words = [*deep_classifier(8192, 32, 12), "--steps", 2]
    weft(*words, "-o", "free")
    words += ["--memory-limit", "16M", "-o", "out"]
    assert "limit" in weft(*words, status=1).stderr
    weft(*words, "--spill", ".")
    assert_same_weights("out", "free")


def test_reproducible_training_ignores_the_number_of_workers():
    words = [*deep_classifier(2048, 96, 3), "--steps", 3, "--reproducible"]
    weft(*words, "--workers", 1, "-o", "one")
    weft(*words, "--workers", 3, "-o", "three")
    assert Path("one").read_bytes() == Path("three").read_bytes()


@needs_mpi
def test_ranks_train_and_resume_as_one_process_does():
    words = deep_classifier(2048, 96, 3)
    weft(*words, "--steps", 6, "-o", "alone", "--log", "alone.csv")
    words += ["--checkpoint", "saved", "--log", "log.csv", "-o", "out"]
    on_ranks(2, *words, "--steps", 3)
    result = on_ranks(3, *words, "--steps", 6)
    assert sum("resuming after step 3" in line for line in messages(result)) == 1
    assert len(result.stdout.splitlines()) == 4
    assert_same_weights("out", "alone")
    losses = [np.array(column("loss", path), float) for path in ("log.csv", "alone.csv")]
    np.testing.assert_allclose(*losses, rtol=1e-12)


@needs_mpi
def test_ranks_keep_one_seed_and_resume_with_it():
    words = [*classifier(), "--steps", 5]
    seed = seed_of(on_ranks(2, *words, "--steps", 2, "--checkpoint", "saved"))
    on_ranks(2, *words, "--checkpoint", "saved", "--tile", 4)
    weft(*words, "--seed", seed, "-o", "alone")
    for name, value in weights_of("alone").items():
        np.testing.assert_allclose(weights_of("out")[name], value, atol=1e-5, err_msg=name)


@needs_mpi
@pytest.mark.parametrize(
    ("other", "text"),
    [(None, "--lr"), ("model.onnx", "the model"), ("x.npy", "'x'"), ("labels.npy", "target")],
)
def test_ranks_with_different_jobs_do_not_train(other, text, monkeypatch):
    """The second rank has another rate, or another file under the same name."""
    output = Path("out").resolve()
    words = [PROGRAM, *classifier()[:-1], output]
    shutil.copytree(".", "second")
    with monkeypatch.context() as patch:
        patch.chdir("second")
        if other == "model.onnx":
            classifier(seed=1)
        elif other:
            np.save(other, np.roll(np.load(other), 1))
    second = ["-wdir", Path("second").resolve(), *words, "--lr", 0.1 if other else 0.2]
    result = launch("-n", 1, *words, "--lr", 0.1, ":", "-n", 1, *second, status=1)
    (message,) = messages(result)
    assert text in message
    assert not output.exists()


def own_loss_model():
    """Its loss is the mean of w[0] * x, so with a rate of 0 the log shows the batches."""
    nodes = [node("Mul", ["x", "w"], ["loss"])]
    inputs = [port("x", ["batch", 1], TensorProto.DOUBLE)]
    save_model(nodes, inputs, [port("loss", None, TensorProto.DOUBLE)], {"w": np.ones(2)})
    return ["train", "model.onnx", "--loss", "loss", "--lr", 0, "--log", "log.csv", "-o", "out"]


@pytest.mark.parametrize("rows", [1, 2, 37, 64])
def test_each_epoch_takes_each_row_once_in_an_order_of_its_own(rows):
    words = [*own_loss_model(), *feed(x=np.arange(rows, dtype=float)[:, None]), "--batch", 1]
    orders = []
    for seed in (0, 1, 0):
        weft(*words, "--epochs", 2, "--seed", seed)
        orders += np.reshape(column("loss"), (2, rows)).astype(float).tolist()
    assert all(sorted(order) == list(range(rows)) for order in orders)
    assert orders[:2] == orders[4:]
    assert rows <= 2 or len({tuple(order) for order in orders}) == 4


def test_a_model_with_its_own_loss_takes_the_target_as_its_last_input():
    np.save("t.npy", np.full((4, 1), 3.0))
    weft(*own_loss_model(), "--target", "t.npy")
    assert column("loss") == ["3"]


def test_dropout_drops_anew_in_each_step_and_not_in_validation():
    nodes = [node("Mul", ["x", "w"], ["a"]), node("Dropout", ["a"], ["y"])]
    save_model(nodes, [port("x")], [port("y")], {"w": np.ones(100, np.float32)})
    words = ["train", "model.onnx", *feed(x=np.ones((40, 100), np.float32))]
    np.save("zeros.npy", np.zeros((40, 100)))
    words += ["--target", "zeros.npy", "--validation", "x.npy", "--validation-target", "zeros.npy"]
    # Two draws drop equally many in 1% of the seeds.
    words += ["--seed", 1]
    weft(*words, "--loss", "mse", "--lr", 0, "--batch", 20, "--epochs", 2, "--log=log.csv", "-oout")
    losses = np.array(column("loss"), float)
    assert len(set(losses)) == 4
    np.testing.assert_allclose(losses, 2, atol=0.2)
    assert column("validation_loss") == ["", "1", "", "1"]


def test_a_gradient_through_a_loop_and_half_precision_weights():
    body = onnx.parser.parse_graph("""
        body (int64 i, bool go, float16[n, 2] u) => (bool on, float16[n, 2] v) {
            on = Identity(go)
            v = Mul(u, w)
        }""")
    nodes = [node("Loop", ["trips", "", "x"], ["y"], body=body)]
    constants = {"trips": np.int64(3), "w": np.ones(2, np.float16), "spare": floats(4)}
    half = TensorProto.FLOAT16
    save_model(nodes, [port("x", None, half)], [port("y", None, half)], constants)
    x = floats(8, 2).astype(np.float16)
    np.save("t.npy", x * [8, 0.125])
    words = ["--target", "t.npy", "--loss", "mse", "--lr", 0.05, "--schedule", "cosine"]
    weft(
        "train", "model.onnx", *feed(x=x), *words, "--steps", 200, "--weight-decay", 0, "-o", "out"
    )
    weights = weights_of("out")
    assert weights["w"].dtype == np.float16
    np.testing.assert_allclose(weights["w"], [2, 0.5], atol=0.01)
    assert np.array_equal(weights["spare"], floats(4))


def test_a_fixed_batch_axis_sets_the_batch():
    words = classifier(batch=8)
    messages = weft(*words).stderr
    assert "6 steps of 8 rows" in messages
    assert "leaves out 2" in messages
    refused(*words, "--batch", 4, naming=["exactly 8 rows"])


@pytest.mark.parametrize("rows", [3, 21])
@pytest.mark.parametrize("loss", ["cross-entropy", "mse"])
def test_a_fixed_batch_axis_leaves_no_row_out_of_the_validation(rows, loss):
    scores = []
    for batch in (8, "batch"):
        words = [*classifier(batch=batch, rows=8), "--loss", loss, "--log", "log.csv", "--seed", 0]
        np.save("v.npy", floats(rows, 6))
        for name, count in (("labels.npy", 8), ("t.npy", rows)):
            np.save(name, floats(count, 3) if loss == "mse" else np.arange(count) % 3)
        weft(*words, "--validation", "v.npy", "--validation-target", "t.npy")
        scores.append((float(*column("validation_loss")), column("validation_accuracy")))
    assert scores[0] == (pytest.approx(scores[1][0], rel=1e-5), scores[1][1])


@pytest.mark.parametrize(
    ("labels", "texts"),
    [
        (np.where(np.arange(ROWS) == 41, 3, 0), ["row 41", "label 3", "0 to 2"]),
        (np.where(np.arange(ROWS) == 7, -1, 0), ["row 7", "label -1"]),
        (np.zeros(ROWS), ["the target", "expected int64, got float64"]),
        (np.zeros(ROWS - 1, int), ["the target", "expected 50 rows", "got 49"]),
        (np.zeros((ROWS, 3), int), ["[32,3]", "a label for each"]),
        (np.int64(0), ["no axis of rows"]),
    ],
)
def test_bad_labels(labels, texts):
    words = classifier()
    np.save("labels.npy", labels)
    refused(*words, naming=texts)


@pytest.mark.parametrize(
    ("flags", "status", "text"),
    [
        (["--lr", "-1"], 2, "--lr: expected a number of 0 or more"),
        (["--lr", "nan"], 2, "--lr"),
        (["--optimizer", "adam"], 2, "sgd or adamw"),
        (["--batch", "0"], 2, "--batch"),
        (["--checkpoint-every", "5"], 2, "needs --checkpoint"),
        (["--checkpoint", "saved", "--checkpoint-every", "5x"], 2, "such as 30s"),
        (["--weights", "w.bin"], 2, ".safetensors"),
        (["--loss", "hinge"], 1, "no output is named 'hinge'"),
        (["--loss", "mse"], 1, "'y' is [32,3], but the target is [32]"),
        (["--freeze", "w3*"], 1, "matches 'w3*'"),
        (["--freeze", "*"], 1, "nothing to train"),
        (["--validation", "x.npy"], 1, "needs a validation target"),
        (["--memory-limit", "1K"], 1, "the optimiser's state"),
        (["-o", "missing/out"], 1, "missing/out: cannot write"),
    ],
)
def test_bad_flags(flags, status, text):
    refused(*classifier(), *flags, naming=[text], status=status)


def test_the_result_may_go_into_a_new_folder_of_checkpoints():
    weft(*classifier(), "--checkpoint", "job/", "-o", "job/trained.onnx")
    assert "w1" in weights_of("job/trained.onnx")
    refused(*classifier(), "--checkpoint", "jobs", "-o", "jo/trained.onnx", naming=["cannot write"])
