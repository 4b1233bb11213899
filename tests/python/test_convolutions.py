"""Convolutions at the sizes where their plans and methods change, against ONNX Runtime."""

import json

import numpy as np
import onnxruntime
import pytest

from command import feed, floats, node, port, save_model, weft


class Network:
    def __init__(self):
        self.nodes, self.constants = [], {}

    def add(self, op, *inputs, **attributes):
        name = f"v{len(self.nodes)}"
        self.nodes.append(node(op, inputs, [name], **attributes))
        return name

    def conv(self, x, inputs, outputs, size=1, group=1):
        seed = len(self.nodes)
        filters = floats(outputs, inputs // group, size, size, seed=seed)
        self.constants[f"w{seed}"] = filters / np.float32(filters[0].size ** 0.5)
        self.constants[f"b{seed}"] = floats(outputs, seed=seed)
        return self.add("Conv", x, f"w{seed}", f"b{seed}", pads=[size // 2] * 4, group=group)

    def check(self, x, outputs, *flags):
        """Compares the outputs with ONNX Runtime's, and returns the counters of one run."""
        ports = [port(name) for name in outputs]
        model = save_model(self.nodes, [port("x", x.shape)], ports, self.constants)
        words = [model, *feed(x=x), *flags]
        weft("run", *words, "-o", "out")
        expected = onnxruntime.InferenceSession(model).run(None, {"x": x})
        for name, wanted in zip(outputs, expected, strict=True):
            bound = 2e-5 * np.abs(wanted).max()
            np.testing.assert_allclose(np.load(f"out/{name}.npy"), wanted, rtol=0, atol=bound)
        return json.loads(weft("bench", *words, "--repeat", 1, "--warmup", 0, "--json").stdout)


@pytest.mark.parametrize("workers", [2, 3])
def test_few_positions_are_shared_by_channels(workers):
    """Parts read whole values and other parts, as x and as the residual, and are outputs too."""
    net = Network()
    first = net.add("Relu", net.add("Add", net.conv("x", 300, 300, 3), "x"))
    wide = net.conv(first, 300, 1800)
    narrow = net.add("Add", net.conv(wide, 1800, 300), first)
    gated = net.add("Add", net.conv(net.add("Tanh", narrow), 300, 1800), net.add("Neg", wide))
    net.check(floats(1, 300, 7, 6), [narrow, gated], "--workers", workers)


def test_one_position_gives_every_worker_a_task():
    net = Network()
    y = net.conv("x", 1024, 1024)
    assert net.check(floats(1, 1024, 1, 1), [y], "--workers", 2)["tasks"] >= 2


@pytest.mark.parametrize("flags", [["--workers", 2], ["--tile", 5]])
def test_winograd_in_tiles_of_rows(flags):
    net = Network()
    y = "x"
    for inputs, outputs in ((24, 64), (64, 272), (272, 24)):
        y = net.add("Relu", net.conv(y, inputs, outputs, 3))
    net.check(floats(1, 24, 27, 30), [net.add("Add", y, "x")], *flags)


def test_a_gate_keeps_the_gated_values_in_cache():
    net = Network()
    wide = net.add("HardSwish", net.conv(net.conv("x", 8, 256), 256, 256, 5, group=256))
    summary = net.add("Relu", net.conv(net.add("GlobalAveragePool", wide), 256, 64))
    gate = net.add("HardSigmoid", net.conv(summary, 64, 256))
    y = net.conv(net.add("Mul", wide, gate), 256, 8)
    counters = net.check(floats(16, 8, 28, 28), [y], "--workers", 2)
    assert counters["peak_tensor_bytes"] < 16 * 256 * 28 * 28 * 4 / 4
