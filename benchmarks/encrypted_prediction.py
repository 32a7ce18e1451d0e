"""Encrypted prediction with a 784-128-10 square net, beside stock TenSEAL. Exits with 1 if a target is missed.

A row's time covers encrypting, evaluating and decrypting. Making keys and encoding weights happen once, and are apart.
"""

import argparse
import statistics
import time

import numpy as np
import tenseal
import torch
from torch import nn

from hushfit import encrypted


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def ours(model, rows, expected, rows_per_ciphertext=None):
    start = time.perf_counter()
    plan = encrypted.compile(model, input_range=(0, 1), rows_per_ciphertext=rows_per_ciphertext)
    client = plan.client()
    server = plan.server(client.public_keys)
    setup = time.perf_counter() - start

    def predict(some):
        return client.decrypt(server.evaluate(client.encrypt(some)))

    singles, times = zip(*(timed(predict, row) for row in rows[:5]), strict=True)
    packed, packed_time = timed(predict, rows)
    error = max(np.abs(packed - expected).max(), np.abs(np.array(singles) - expected[:5]).max())
    seconds, megabytes = statistics.median(times), len(client.public_keys) / 1e6
    print(
        f"Hushfit, {plan.rows_per_ciphertext} rows a ciphertext: {seconds:.3f} s for a lone row, "
        f"{packed_time / len(rows):.4f} s a row packed, error {error:.1e}, keys {megabytes:.1f} MB, "
        f"request {len(client.encrypt(rows[0])) / 1e6:.2f} MB, set-up {setup:.1f} s"
    )
    return seconds, error, megabytes


def stock(model, row, expected):
    # One thread, as for ours, and the smallest ring that holds three rescalings.
    context = tenseal.context(tenseal.SCHEME_TYPE.CKKS, 8192, coeff_mod_bit_sizes=[49, 40, 40, 40, 49], n_threads=1)
    context.global_scale = 2**40
    context.generate_galois_keys()
    first, last = ((layer.weight.T.tolist(), layer.bias.tolist()) for layer in (model[0], model[2]))

    def predict():
        hidden = tenseal.ckks_vector(context, row.tolist()).mm(first[0]) + first[1]
        return (hidden.square().mm(last[0]) + last[1]).decrypt()

    found, seconds = timed(predict)
    error, megabytes = np.abs(found - expected).max(), len(context.serialize()) / 1e6
    print(f"Stock TenSEAL: {seconds:.2f} s a row, error {error:.1e}, keys {megabytes:.1f} MB")
    return seconds


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = nn.Sequential(nn.Linear(784, 128), encrypted.Square(), nn.Linear(128, 10)).double()
    rows = torch.rand(64, 784, dtype=torch.float64)
    expected = model(rows).detach().numpy()
    seconds, error, megabytes = ours(model, rows, expected)
    ours(model, rows, expected, rows_per_ciphertext=32)
    ratio = stock(model, rows[0], expected[0]) / seconds
    targets = {
        "at most 0.4 s a row": seconds <= 0.4,
        f"at least 40 times stock ({ratio:.0f})": ratio >= 40,
        "error at most 1e-3": error <= 1e-3,
        "keys at most 15 MB": megabytes <= 15,
    }
    for target, met in targets.items():
        print("met:   " if met else "MISSED:", target)
    raise SystemExit(not all(targets.values()))


if __name__ == "__main__":
    main()
