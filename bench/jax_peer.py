#!/usr/bin/env python3
"""Time the cells that JAX is fastest at, and print a JSON object for each.

Everything favours JAX: all is in bfloat16, the optimizer is plain SGD, the input's products are made
before the loop, and the loop is unrolled or, where it is linear, a parallel scan.
"""
import argparse
import json
import os

import timing

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # other peers share the GPU

import jax
import numpy as np
from jax import lax
from jax import numpy as jnp

CLASSES = 96
UNROLL = 16
RATE = 1e-3
random = np.random.default_rng(0)


def array(values):
    return jax.device_put(np.asarray(values).astype(jnp.bfloat16))


def matrix(inputs, outputs):
    return array(random.uniform(-1, 1, (inputs, outputs)) * inputs**-0.5)


def linear(inputs, outputs):
    return matrix(inputs, outputs), array(np.zeros(outputs))


def affine(x, layer):
    return x @ layer[0] + layer[1]


def norm(width):
    return array(np.ones(width)), array(np.zeros(width))


def normalized(x, layer):
    return jax.nn.standardize(x, epsilon=1e-5) * layer[0] + layer[1]


def lstm(driven, recurrent, hidden, shown=lambda c: c):
    def step(states, x):
        write, keep, candidate, output = jnp.split(x + recurrent(states[0]), 4, axis=1)
        c = jax.nn.sigmoid(keep) * states[1] + jax.nn.sigmoid(write) * jnp.tanh(candidate)
        h = jax.nn.sigmoid(output) * jnp.tanh(shown(c))
        return (h, c), h

    zeros = jnp.zeros((driven.shape[1], hidden), driven.dtype)
    return lax.scan(step, (zeros, zeros), driven, unroll=UNROLL)[1]


def scan_lstm(width, hidden):
    def forward(p, x):
        return lstm(affine(x, p["input"]), lambda h: h @ p["state"], hidden)

    return forward, {"input": linear(width, 4 * hidden), "state": matrix(hidden, 4 * hidden)}


def layer_norm_lstm(width, hidden):
    def forward(p, x):
        return lstm(normalized(x @ p["input"], p["input_norm"]), lambda h: normalized(h @ p["state"], p["state_norm"]),
                    hidden, lambda c: normalized(c, p["cell_norm"]))

    return forward, {"input": matrix(width, 4 * hidden), "state": matrix(hidden, 4 * hidden),
                     "input_norm": norm(4 * hidden), "state_norm": norm(4 * hidden), "cell_norm": norm(hidden)}


def min_gru(width, hidden):
    def compose(earlier, later):
        return earlier[0] * later[0], later[0] * earlier[1] + later[1]

    def forward(layers, x):
        for gate, candidate in layers:
            z = jax.nn.sigmoid(affine(x, gate))
            x = lax.associative_scan(compose, (1 - z, z * jax.nn.softplus(affine(x, candidate))))[1]
        return x

    return forward, [(linear(inputs, hidden), linear(inputs, hidden)) for inputs in (width, hidden)]


# The layer, the steps, a GPU's batch, and the widths of the input and the state.
WORKLOADS = {
    "scan-lstm": (scan_lstm, 128, 64, 128, 256),
    "ln-lstm": (layer_norm_lstm, 128, 64, 128, 256),
    "min-gru": (min_gru, 1024, 16, 256, 256),
}


def measure(name, device, pause):
    layer, steps, batch, width, hidden = WORKLOADS[name]
    batch = batch // 4 if device == "cpu" else batch
    forward, cell = layer(width, hidden)
    parameters = cell, linear(hidden, CLASSES)
    x = array(random.normal(size=(steps, batch, width)))
    labels = jax.device_put(random.integers(CLASSES, size=(steps, batch, 1), dtype=np.int32))

    def loss(p, x, labels):
        logits = affine(forward(p[0], x), p[1]).astype(jnp.float32)
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels, 2).mean()

    def update(p, x, labels):
        return jax.tree.map(lambda value, gradient: value - RATE * gradient, p, jax.grad(loss)(p, x, labels))

    compiled = jax.jit(update, donate_argnums=0).lower(parameters, x, labels).compile()

    def step():
        nonlocal parameters
        parameters = compiled(parameters, x, labels)

    def wait():
        jax.block_until_ready(parameters)

    step()
    wait()
    if pause:
        timing.pause()
    memory = compiled.memory_analysis()
    return {"name": name, "precision": "bf16", "memory_mib": (memory.argument_size_in_bytes + memory.temp_size_in_bytes) / 2**20,
            "median_ms": timing.median_ms(step, wait, 1 if device == "cpu" else timing.GPU_BURST)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    timing.add_pause_flag(parser)
    args = parser.parse_intermixed_args()
    jax.config.update("jax_platforms", args.device)  # so that a missing GPU is an error
    for name in args.workloads:
        print(json.dumps(measure(name, args.device, args.pause)), flush=True)


if __name__ == "__main__":
    main()
