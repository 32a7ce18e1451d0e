from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from hushfit.errors import InputError, PolicyError, VerificationError
from hushfit.multiparty.shared_inference import Net, Rows
from hushfit.multiparty.sharing import deal, inference
from hushfit.net.channel import pair

from support.operators import exchange_keys, jointly, run_as

ROWS = np.random.default_rng(0).uniform(-3, 3, (41, 2, 3))


@pytest.fixture
def model():
    torch.manual_seed(1)
    return nn.Sequential(nn.Flatten(), nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 9), nn.ReLU(), nn.Linear(9, 5, False))


def plaintext(model):
    return model(torch.tensor(ROWS).float()).detach().numpy()


def run(net, rows):
    """The answers, and the bytes that each side sent."""

    def closing(function, one, other):
        with one, other:
            return function(one, other)

    (first, second), (dealer0, served0), (dealer1, served1) = (pair(10) for _ in range(3))
    with ThreadPoolExecutor(2) as threads:
        threads.submit(closing, deal, served0, served1)
        threads.submit(closing, net.answer, first, dealer0)
        return closing(rows.ask, second, dealer1), (first.traffic.sent, second.traffic.sent)


def linear(weight):
    layer = nn.Linear(len(weight[0]), len(weight), bias=False)
    layer.weight.data = torch.tensor(weight).float()
    return layer


def test_outputs_match_pytorch_across_batches(model, monkeypatch):
    monkeypatch.setattr(inference, "_BATCH_WORDS", 16 * 12)
    np.testing.assert_allclose(run(Net.of(model, -3, 3), Rows.of(ROWS, -3, 3))[0], plaintext(model), atol=2e-5)


def test_only_the_class_is_given_and_the_first_wins_a_tie():
    rows = np.random.default_rng(0).integers(-2, 3, (200, 7))
    net = Net.of(nn.Sequential(linear(np.eye(7))), -2, 2, only_class=True)
    np.testing.assert_array_equal(run(net, Rows.of(rows, -2, 2))[0], rows.argmax(1), strict=True)


def test_a_net_just_inside_the_bound_is_right_and_its_traffic_does_not_show_its_size():
    rows, traffic = np.array([[-1000.0], [1000.0], [0.0]]), set()
    for weight in (1.0, 4194.0):
        model = nn.Sequential(linear([[weight]]), nn.ReLU(), linear([[-1.0]]))
        answers, sent = run(Net.of(model, -1000, 1000), Rows.of(rows, -1000, 1000))
        np.testing.assert_array_equal(answers, -np.maximum(rows * weight, 0))
        traffic.add(sent)
    assert len(traffic) == 1


@pytest.mark.parametrize(
    ("layers", "error", "message"),
    [
        ([linear([[1.0]]), nn.ReLU(), linear([[-4195.0]])], InputError, "layer 2 could pass"),
        ([linear([[1.0]]), nn.Tanh()], InputError, "Tanh"),
        ([linear([[np.nan]])], InputError, "finite"),
        ([linear([[1.0]]), linear([[1.0, 1.0]])], InputError, "one before"),
        ([linear([[1e-7]]), linear([[1e4]])], VerificationError, "rescale"),
    ],
)
def test_a_net_that_would_go_wrong_is_refused(layers, error, message):
    with pytest.raises(error, match=message):
        Net.of(nn.Sequential(*layers), -1000, 1000)


@pytest.mark.parametrize("value", [3.0001, -4567.0, np.nan])
def test_a_row_out_of_range_is_refused_without_its_value(value):
    with pytest.raises(InputError, match="Row 2, column 1") as refusal:
        Rows.of([[0, 0], [value, 0]], -3, 3)
    assert str(value) not in str(refusal.value)


@pytest.mark.parametrize(
    ("rows", "high", "error", "message"),
    [(ROWS[:9], 4, InputError, "from -3 to 3"), (ROWS[:9, 0], 3, InputError, "6 inputs"), (ROWS, 3, PolicyError, "40")],
)
def test_the_two_sides_must_agree(model, rows, high, error, message):
    with pytest.raises(error, match=message):
        run(Net.of(model, -3, 3, most_rows=40), Rows.of(rows, -3, high))


def test_a_file_is_read_in_the_order_of_its_numbers(tmp_path):
    save_file({"fc10.weight": torch.ones(1, 3), "fc2.weight": torch.ones(3, 2)}, path := tmp_path / "net")
    assert Net.of(path, 0, 1, activation="relu").outline.layers == [(3, True), (1, False)]
    save_file({"head1.weight": torch.ones(2, 2), "body2.weight": torch.ones(2, 2)}, path)
    with pytest.raises(InputError, match="Can't place"):
        Net.of(path, 0, 1)


@pytest.mark.parametrize(("activation", "words"), [(None, "what lies between"), ("tanh", "Only ReLU")])
def test_a_file_is_not_taken_for_a_relu_net_unasked(tmp_path, activation, words):
    save_file(nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 2)).state_dict(), path := tmp_path / "net")
    with pytest.raises(InputError, match=words):
        Net.of(path, 0, 1, activation=activation)


def test_a_hook_that_changes_the_outputs_is_refused(model):
    model[1].register_forward_hook(lambda module, inputs, output: output.tanh())
    with pytest.raises(InputError, match="hook"):
        Net.of(model, -3, 3)


def test_a_table_has_one_decimal_mark_and_an_empty_row_shifts_no_answer(tmp_path):
    (path := tmp_path / "rows.csv").write_text("dose;age\n" + "1,250;0,5\n" * 9)
    assert Rows.of(path, 0, 5000).values.tolist() == [[1.25, 0.5]] * 9
    path.write_text("dose,age\n1,2\n,\n" + "3,4\n" * 9)
    with pytest.raises(InputError, match="Row 2, column 1"):
        Rows.of(path, 0, 5)


@pytest.mark.parametrize("kind", [torch.float8_e4m3fn, torch.int8])
def test_weights_of_a_kind_that_would_be_misread_are_refused(kind, tmp_path):
    save_file({"0.weight": torch.ones(2, 2).to(kind)}, path := tmp_path / "net")
    with pytest.raises(InputError, match="float"):
        Net.of(path, 0, 1)


def test_three_processes(model, tmp_path):
    save_file(model.state_dict(), tmp_path / "net.safetensors")
    np.savetxt(
        tmp_path / "rows.csv", ROWS.reshape(-1, 6), "%.7f", ",", header="age,bmi,dose,pulse,stay,visits", comments=""
    )
    exchange_keys(tmp_path, "abd")
    infer = "infer --low -3 --high 3"
    owners = f"{infer} --model net.safetensors --activation relu --check rows.csv"
    assert [done.status for done in jointly(tmp_path, f"{infer} --rows rows.csv --out answers.csv", owners)] == [0] * 3
    answers = np.loadtxt(tmp_path / "answers.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(answers, plaintext(model), atol=2e-5)


@pytest.mark.parametrize("half", ["", "--dealer 127.0.0.1:1", "--dealer-key b.pem"])
def test_the_command_says_that_it_needs_a_dealer(tmp_path, half):
    done = run_as(tmp_path, "a", f"vertical infer --low 0 --high 1 --rows r.csv --out a.csv --peer-key b.pem {half}")
    assert done.status == 2 and "needs a dealer: an independent third party" in " ".join(done.err.split())
