"""Times JAX under jit on check-node's rows (peer.py), without TF32.

It needs JAX alone. The networks have the layers of those in networks.c. JAX cannot change its
number of threads, so it leaves out the rows that set one.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax
from jax import numpy as jnp

import peer
from peer import HEADS, IMAGE_SIDE, TOKEN_COUNT, WIDTH, Row

Array = Any
Run = Callable[[], object]
# A network asks for each of its weights in turn, by shape.
Weight = Callable[..., Array]
random = np.random.default_rng(0)


def uniform(*shape: int) -> Array:
    return 2 * random.random(shape, np.float32) - 1


def conv(weight: Weight, x: Array, outputs: int, side: int, stride: int = 1) -> Array:
    w, padding = weight(side, side, x.shape[-1], outputs), [(side // 2, side // 2)] * 2
    layout = ("NHWC", "HWIO", "NHWC")
    y = lax.conv_general_dilated(x, w, (stride, stride), padding, dimension_numbers=layout)
    return y + weight(outputs)


def linear(weight: Weight, x: Array, outputs: int) -> Array:
    return x @ weight(x.shape[-1], outputs) + weight(outputs)


def resnet50(weight: Weight, images: Array) -> Array:
    x = jax.nn.relu(conv(weight, images.transpose(0, 2, 3, 1), 64, 7, 2))
    padding = [(0, 0), (1, 1), (1, 1), (0, 0)]
    x = lax.reduce_window(x, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)
    for stage, block_count in enumerate(peer.BLOCK_COUNTS):
        for block in range(block_count):
            width, stride = 64 << stage, 2 if stage > 0 and block == 0 else 1
            y = jax.nn.relu(conv(weight, x, width, 1))
            y = conv(weight, jax.nn.relu(conv(weight, y, width, 3, stride)), 4 * width, 1)
            x = jax.nn.relu(y + (x if block else conv(weight, x, 4 * width, 1, stride)))
    return linear(weight, x.mean((1, 2)), peer.CLASS_COUNT)


def normalize(weight: Weight, x: Array) -> Array:
    return jax.nn.standardize(x) * weight(WIDTH) + weight(WIDTH)


def minilm(weight: Weight, words: Array, mask: Array, types: Array) -> Array:
    x = weight(peer.VOCABULARY, WIDTH)[words] + weight(2, WIDTH)[types]
    x = normalize(weight, x + weight(TOKEN_COUNT, WIDTH))
    bias = (mask[:, None, None, :].astype(x.dtype) - 1) * 1e4
    for _ in range(peer.LAYERS):
        q, k, v = (linear(weight, x, WIDTH).reshape(*words.shape, HEADS, -1) for _ in range(3))
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / (WIDTH // HEADS) ** 0.5 + bias
        mixed = jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v).reshape(x.shape)
        x = normalize(weight, x + linear(weight, mixed, WIDTH))
        hidden = jax.nn.gelu(linear(weight, x, 4 * WIDTH), approximate=False)
        x = normalize(weight, x + linear(weight, hidden, WIDTH))
    return x


def draw_weights(network: Callable[..., Array], dtype: str, inputs: list[Array]) -> list[Array]:
    drawn = []

    def weight(*shape: int) -> Array:
        scale = np.prod(shape[:-1]) ** -0.5 if len(shape) > 1 else 0.1
        drawn.append((scale * uniform(*shape)).astype(dtype))
        return jnp.zeros(shape, dtype)

    jax.eval_shape(lambda *arrays: network(weight, *arrays), *inputs)
    return [jnp.asarray(each) for each in drawn]


def apply(network: Callable[..., Array], weights: list[Array], *inputs: Array) -> Array:
    remaining = iter(weights)
    return network(lambda *shape: next(remaining), *inputs)


def inference(row: Row) -> Run:
    network: Callable[..., Array] = resnet50 if row.workload == "resnet50" else minilm
    if network is resnet50:
        inputs = [uniform(row.size, 3, IMAGE_SIDE, IMAGE_SIDE).astype(row.dtype)]
    else:
        words = random.integers(peer.VOCABULARY, size=(row.size, TOKEN_COUNT), dtype=np.int32)
        inputs = [words, np.ones_like(words), np.zeros_like(words)]
    weights, compiled = draw_weights(network, row.dtype, inputs), jax.jit(apply, static_argnums=0)
    return lambda: np.asarray(compiled(network, weights, *inputs))


def training(row: Row) -> Run:
    images = uniform(row.size, 3, IMAGE_SIDE, IMAGE_SIDE)
    labels = random.integers(peer.CLASS_COUNT, size=(row.size, 1), dtype=np.int32)

    def loss_of(weights: list[Array], images: Array, labels: Array) -> Array:
        logs = jax.nn.log_softmax(apply(resnet50, weights, images))
        return -jnp.take_along_axis(logs, labels, 1).mean()

    def step(weights: list[Array], moments: list[Array], images: Array, labels: Array) -> Any:
        loss, gradients = jax.value_and_grad(loss_of)(weights, images, labels)
        moments = jax.tree.map(lambda m, g: peer.MOMENTUM * m + g, moments, gradients)
        return loss, jax.tree.map(lambda w, m: w - peer.RATE * m, weights, moments), moments

    weights = draw_weights(resnet50, row.dtype, [images])
    state = [weights, [jnp.zeros_like(each) for each in weights]]
    compiled = jax.jit(step, donate_argnums=(0, 1))

    def run() -> object:
        loss, *state[:] = compiled(*state, images, labels)
        return float(loss)

    return run


def stencil(row: Row) -> Run:
    def energy(u: Array) -> Array:
        for _ in range(peer.STENCIL_STEPS):
            p = jnp.pad(u, 1)
            u = jnp.tanh(0.2 * (u + p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:]))
        return jnp.sum(u * u)

    grid, compiled = uniform(row.size, row.size), jax.jit(jax.grad(energy))
    return lambda: np.asarray(compiled(grid))


def cholesky(row: Row) -> Run:
    matrix = uniform(row.size, row.size) / row.size**0.5
    np.fill_diagonal(matrix, 2)
    compiled = jax.jit(lambda a: lax.linalg.cholesky(a, symmetrize_input=False))
    return lambda: np.asarray(compiled(matrix))


def measure(row: Row) -> list[float]:
    has_gpu = jax.default_backend() == "gpu"
    if row.workers or (not has_gpu if row.device == "cuda" else row.dtype == "float16"):
        return []
    others = {"training": training, "stencil": stencil, "cholesky": cholesky}
    with jax.default_device(jax.devices(row.device)[0]), jax.default_matmul_precision("highest"):
        return [peer.median_seconds(others.get(row.workload, inference)(row))]


if __name__ == "__main__":
    peer.serve(measure)
