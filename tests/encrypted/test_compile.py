import itertools
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

from hushfit import encrypted
from hushfit.encrypted import Dense, Polynomial, Power, Series, Square, compile_layers
from hushfit.encrypted.messages import Domain
from hushfit.encrypted.stages import lower
from hushfit.errors import InputError, VerificationError

pytest.importorskip("tenseal")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def predict(plan, rows):
    client = plan.client()
    return client.decrypt(plan.server(client.public_keys).evaluate(client.encrypt(rows)))


def assert_matches(model, shape, low=0.0, high=1.0, **options):
    plan = encrypted.compile(model, input_range=(low, high), **options)
    mix = torch.rand(9, *shape, dtype=torch.float64)
    mix[0], mix[1], mix[2] = 0, 1, mix[2].round()
    rows = low + (high - low) * mix
    expected = model.double().eval()(rows).flatten(1).detach().numpy()
    np.testing.assert_allclose(plan.plain(rows), expected, rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(predict(plan, rows), expected, rtol=1e-12, atol=plan.tolerance)
    return plan


def scaled(layer, factor):
    with torch.no_grad():
        layer.weight *= factor
    return layer


@pytest.mark.parametrize("rows_per_ciphertext", [None, 1, 256, 4096])
def test_square_net_matches_torch_in_every_layout(rows_per_ciphertext):
    model = nn.Sequential(nn.Linear(19, 5), Square(), nn.Linear(5, 18, bias=False))
    assert_matches(model, [19], rows_per_ciphertext=rows_per_ciphertext)


@pytest.mark.parametrize(
    "build",
    [
        lambda: [nn.Linear(4, 1)],
        lambda: [scaled(nn.Linear(4, 3, bias=False), 0)],
        lambda: [scaled(nn.Linear(4, 3), 0), Square(), scaled(nn.Linear(3, 2), 0)],
        lambda: [Square(), nn.Linear(4, 3), Square(), Square()],
        lambda: [nn.Linear(4, 3), Polynomial([1, -2, 0, 0.5, 0, 0.1]), nn.Linear(3, 2)],
        lambda: [Polynomial([3]), nn.Linear(4, 2), Polynomial([1, 2])],
        lambda: [scaled(nn.Linear(4, 3), 300), Square(), scaled(nn.Linear(3, 2), 300)],
        lambda: [scaled(nn.Linear(4, 3), 1e-6), Square(), scaled(nn.Linear(3, 2), 1e6)],
    ],
    ids=["one output", "zero", "zero net", "squares", "quintic", "trivial polynomials", "huge", "lopsided"],
)
def test_awkward_models(build):
    assert_matches(nn.Sequential(*build()), [4], -3, 2)


def test_nested_model_is_read_in_eval_mode_and_left_as_it_was():
    model = nn.Sequential(nn.Flatten(), nn.Sequential(nn.Linear(6, 4), nn.BatchNorm1d(4), nn.Dropout()), Square())
    model(torch.randn(50, 2, 3) * 3 + 1)
    encrypted.compile(model, input_range=(0, 1))
    assert all(module.training for module in model.modules())
    assert model[1][0].weight.dtype == torch.float32
    assert_matches(model, [2, 3])


def test_convolution_and_pooling():
    model = nn.Sequential(nn.Conv2d(1, 2, 3, padding=1), Square(), nn.AvgPool2d(2), nn.Flatten(), nn.Linear(8, 3))
    assert_matches(model, [1, 4, 4], input_shape=(1, 4, 4))


@pytest.mark.parametrize("activation", [nn.Sigmoid(), nn.Tanh(), nn.GELU(), nn.GELU("tanh"), nn.SiLU()], ids=repr)
def test_smooth_activations_stay_within_their_stated_error(activation):
    model = nn.Sequential(nn.Linear(3, 4), activation, nn.Linear(4, 2))
    assert 0 < assert_matches(model, [3]).approximation_error < 1e-3


def test_relu_is_refused_with_a_tolerance_that_works():
    model = nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 2))
    with pytest.raises(InputError, match="Square") as refusal:
        encrypted.compile(model, input_range=(-2, 2))
    suggested = float(re.search(r"tolerance=(.*)\.$", str(refusal.value))[1])
    assert encrypted.compile(model, input_range=(-2, 2), tolerance=suggested).approximation_error > 1e-3
    assert_matches(model, [3], -2, 2, tolerance=0.2)


def test_noise_in_a_constant_input_does_not_overflow_an_activation():
    layers = [Dense([[50.0, 0], [0, 1]], [-2500, 0]), "tanh", Dense([[1.0, 1]])]
    plan = compile_layers(layers, ([50, -1], [50, 1]))
    np.testing.assert_allclose(predict(plan, [50, 0.5]), [np.tanh(0.5)], atol=1e-3)


@pytest.mark.parametrize(("name", "function"), [("relu", torch.relu), ("sigmoid", torch.sigmoid), ("tanh", torch.tanh)])
def test_fitted_polynomial_states_its_error(name, function):
    polynomial = Polynomial.approximating(name, degree=7, interval=(-3, 5))
    grid = torch.linspace(-3, 5, 80001, dtype=torch.float64)
    assert 0.9 * polynomial.error < (polynomial(grid) - function(grid)).abs().max() <= polynomial.error


def test_norm_bound_is_reached_by_the_worst_row():
    layer = Dense(np.random.default_rng(0).normal(size=(5, 8)), np.arange(5))
    rows = np.array([row for row in itertools.product([0, 1], repeat=8) if sum(row) <= 3])
    (stage,), _ = lower([layer], Domain(shape=[8], low=np.zeros(8), high=np.ones(8), norm=3), 2)
    np.testing.assert_allclose(stage.outputs, np.abs(layer(rows)).max(axis=0))


def test_wide_one_hot_rows():
    random = np.random.default_rng(0)
    first, last = random.normal(size=(8, 1500)), random.normal(size=(2, 8))
    plan = compile_layers([Dense(first), "square", Dense(last)], (0, 1), input_norm=10)
    rows = np.eye(1500)[random.integers(1500, size=(5, 10))].max(axis=1)
    np.testing.assert_allclose(predict(plan, rows), (rows @ first.T) ** 2 @ last.T, rtol=0, atol=1e-3)
    assert plan.check() < 1e-3
    with pytest.raises(InputError, match="input_norm"):
        plan.client().encrypt(np.ones(1500))


def test_check_fails_when_the_circuit_is_wrong():
    layer = Dense([[1.0, 2]])
    plan = compile_layers([layer], (0, 1))
    assert plan.check() < 1e-3
    layer.weight[0, 0] += 0.01  # the circuit is already encoded
    with pytest.raises(VerificationError):
        plan.check()


class Doubled(nn.Linear):
    def forward(self, rows):
        return 2 * super().forward(rows)


@pytest.mark.parametrize(
    ("attempt", "reason"),
    [
        (lambda: encrypted.compile(nn.Sequential(nn.Linear(2, 2), nn.Softmax(1)), (0, 1)), "Softmax"),
        (lambda: encrypted.compile(Doubled(2, 2), (0, 1)), "Doubled"),
        (lambda: encrypted.compile(nn.Sequential(nn.Linear(2, 3), nn.Linear(4, 1)), (0, 1)), "sizes"),
        (lambda: encrypted.compile(nn.Conv2d(1, 1, 2), (0, 1)), "input_shape"),
        (lambda: encrypted.compile(scaled(nn.Linear(2, 2), np.nan), (0, 1)), "finite"),
        (lambda: encrypted.compile(nn.Linear(2, 2), (1, 0)), "input_range"),
        (lambda: encrypted.compile(nn.Linear(2, 2), (0, np.inf)), "input_range"),
        (lambda: encrypted.compile(nn.Linear(2, 2), (0, 1), rows_per_ciphertext=3), "power of two"),
        (lambda: compile_layers([Dense([[0.5]]), Power()] * 20, (0, 1)), "128-bit"),
        (lambda: compile_layers([Dense([[1e9]]), Series([0, 1, 1])] * 9, (0, 1)), "too much"),
        (lambda: compile_layers([Dense([[1e6]]), Power(3)], (0, 1)), "Rounding"),
    ],
)
def test_refusals_give_the_reason(attempt, reason):
    with pytest.raises(InputError, match=reason):
        attempt()


def test_missing_tenseal_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "tenseal", None)
    with pytest.raises(InputError, match=r"hushfit\[encrypted\]"):
        compile_layers([Dense([[1.0]])], (0, 1))


def test_numpy_path_needs_no_torch():
    script = (
        "import sys; from hushfit.encrypted import Dense, compile_layers;"
        "compile_layers([Dense([[1.0]]), 'square'], (0, 1)).check(); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_images_need_their_channels_first_and_may_have_a_range_for_each():
    ends = np.arange(3.0).reshape(3, 1, 1)
    plan = encrypted.compile(nn.Sequential(nn.Conv2d(3, 1, 3)), (ends, ends + 1), input_shape=(3, 4, 4))
    images = np.broadcast_to(ends + 0.5, (2, 3, 4, 4))
    assert plan.check(images) < 1e-3
    with pytest.raises(InputError, match="channels first"):
        plan.client().encrypt(images.transpose(0, 2, 3, 1))
