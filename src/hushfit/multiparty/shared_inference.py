"""Running one organisation's ReLU net on another's rows, while each keeps what it has."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from pydantic import ValidationError
from safetensors import SafetensorError
from safetensors.numpy import load_file

from hushfit.errors import InputError, PolicyError, VerificationError
from hushfit.io.cells import count_shapes, guess_format, parse_numbers
from hushfit.io.table import ReadOptions, read_table
from hushfit.io.writing import table_bytes
from hushfit.multiparty.sharing import PRODUCT_LIMIT, Party, inference, network, run_locally
from hushfit.multiparty.sharing.inference import MODEL_OWNER, MOST_LAYERS, ROW_OWNER, WIDEST, Outline
from hushfit.net.channel import Channel
from hushfit.option_names import either
from hushfit.system import wire
from hushfit.system.terminal import say

MOST_ROWS = 10_000
_TOLERANCE = 1e-3
_CHECKED_ROWS = 64
_LONGEST_MESSAGE = 4096


class _Question(wire.Message):
    """What the rows' owner tells of them: their shape and declared range."""

    version: Literal[1] = 1
    rows: int
    inputs: int
    low: float
    high: float


@dataclass(frozen=True, repr=False)
class Rows:
    """The row owner's side of running a ReLU net on secret shares. `Rows.of` makes one.

    Attributes:
        values: A line for each row.
        low: The least value that was declared.
        high: The greatest value that was declared.

    Guarantee:
        The partner learns the rows' shape and the declared range, provided that it follows the protocol and doesn't
        collude with the dealer.

    Example:
        >>> from hushfit.multiparty import Rows
        >>> rows = Rows.of([[0.5, -1.0], [2.0, 3.0]], low=-5, high=5)
    """

    values: np.ndarray
    low: float
    high: float

    @classmethod
    def of(cls, source: ArrayLike | Path, low: float, high: float) -> "Rows":
        """Checks rows against their declared range.

        Args:
            source: An array, which is flattened after its first axis, or the `Path` of a table whose columns are the
                net's inputs in order.
            low: The least value of any input.
            high: The greatest value of any input.

        Returns:
            The rows.

        Raises:
            InputError: A value is no number, or lies outside the range.
        """
        _check_range(low, high)
        if isinstance(source, Path):
            source = numbers_in(source, ReadOptions())
        try:
            values = np.array(source, np.float64)
        except (ValueError, TypeError):
            raise InputError("The rows must hold numbers only, and all be of one length.") from None
        if values.ndim < 2 or not values.size:
            raise InputError("Give one or more rows, each with a number for every input of the net.")
        values = values.reshape(len(values), -1)
        if len(outside := np.argwhere(~((values >= low) & (values <= high)))):
            row, column = outside[0] + 1
            raise InputError(
                f"Row {row}, column {column} isn't a number from {low:g} to {high:g}. Correct it, or agree on a wider "
                "range with the partner."
            )
        return cls(values, low, high)

    def ask(self, partner: Channel, dealer: Channel) -> np.ndarray:
        """Gets the net's answers, while the partner calls `Net.answer`.

        Args:
            partner: From `partner_channel`.
            dealer: From `dealer_channel`.

        Returns:
            A row of outputs for each row, or its class if the model's owner gives no more.

        Raises:
            InputError: The rows don't fit the net's inputs or range.
            PolicyError: There are more rows than the net's owner answers.
        """
        count, inputs = self.values.shape
        question = _Question(rows=count, inputs=inputs, low=self.low, high=self.high)
        outline = _meet(partner, question, Outline)
        _check_agreement(outline, question)
        with Party(ROW_OWNER, partner, dealer) as party:
            return inference.ask(party, outline, self.values)


@dataclass(frozen=True, repr=False)
class Net:
    """The model owner's side of running a ReLU net on secret shares. `Net.of` makes one.

    Attributes:
        layers: The weights.
        outline: What is public: the layers' sizes, the range of inputs and the limits.
        error: The largest difference from the plaintext outputs in the check.

    Guarantee:
        The partner learns `outline`, and whatever its answers say about the weights. That assumes that it follows the
        protocol and doesn't collude with the dealer.

    Example:
        >>> from torch import nn
        >>> from hushfit.multiparty import Net
        >>> net = Net.of(nn.Sequential(nn.Linear(2, 8), nn.ReLU(), nn.Linear(8, 2)), low=-5, high=5)
    """

    layers: Sequence[network.Layer]
    outline: Outline
    error: float

    @classmethod
    def of(
        cls,
        model: Any,
        low: float,
        high: float,
        *,
        activation: str | None = None,
        only_class: bool = False,
        most_rows: int = MOST_ROWS,
        test_rows: ArrayLike | Path | None = None,
    ) -> "Net":
        """Bounds a net, and checks it on shares against the plaintext result.

        Args:
            model: An `nn.Sequential` of Linear, ReLU and Flatten, or a safetensors file of its weights.
            low: The least value of any input.
            high: The greatest value of any input.
            activation: For a file of several layers, "relu": your word that a ReLU, and nothing else, lies between
                each layer and the next. A file doesn't record that.
            only_class: Give the partner each row's class, and not its outputs.
            most_rows: The most rows that one job may ask about.
            test_rows: Rows to check on. By default, random ones.

        Returns:
            The net.

        Raises:
            InputError: The net has other layers, or could overflow on inputs in this range.
            VerificationError: Its outputs on shares are too far from the plain ones.
        """
        _check_range(low, high)
        if activation is not None and activation.lower() != "relu":
            raise InputError(f"Only ReLU runs on shares, and {activation!r} doesn't. Train the net with ReLU.")
        layers = _read_layers(model, activation) if isinstance(model, Path | str) else network.from_sequential(model)
        outline = _outline(layers, low, high, only_class, most_rows)
        network.check_bounds(layers, low, high)
        if test_rows is None:
            test_rows = np.random.default_rng(0).uniform(low, high, (_CHECKED_ROWS, outline.inputs))
        return cls(layers, outline, _rehearse(layers, outline, Rows.of(test_rows, low, high).values))

    def answer(self, partner: Channel, dealer: Channel) -> int:
        """Serves one job, while the partner calls `Rows.ask`.

        Args:
            partner: From `partner_channel`.
            dealer: From `dealer_channel`.

        Returns:
            The number of rows.

        Raises:
            InputError: The partner's rows don't fit the net's inputs or range.
            PolicyError: The partner has more than `most_rows`.
        """
        question = _meet(partner, self.outline, _Question)
        _check_agreement(self.outline, question)
        with Party(MODEL_OWNER, partner, dealer) as party:
            inference.answer(party, self.outline, self.layers, question.rows)
        return question.rows


def numbers_in(data: str | Path, reading: ReadOptions) -> np.ndarray:
    """A table's cells as numbers.

    An empty row stays, as NaN: left out, it would shift every later answer to another person.
    """
    table = read_table(data, reading, keep_empty_rows=True)
    for note in table.notes:
        say(note)
    # The whole table has one decimal mark, so a column of cells like 0,125 and 1,250 is read as the others are.
    shapes = np.sum([count_shapes(column) for column in table.cells], axis=0)
    mark = guess_format(shapes, separator=table.separator).decimal
    return np.column_stack([parse_numbers(column, mark) for column in table.cells])


def answers_file(answers: np.ndarray, form: str) -> bytes:
    if answers.ndim == 1:
        return table_bytes(pl.DataFrame({"class": answers.astype(str)}), form)
    columns = {f"output_{place}": np.char.mod("%.6f", column) for place, column in enumerate(answers.T)}
    return table_bytes(pl.DataFrame(columns), form)


def _check_range(low: float, high: float) -> None:
    if not -PRODUCT_LIMIT < low < high < PRODUCT_LIMIT:
        raise InputError(f"--low must lie below --high, and both within ±{PRODUCT_LIMIT:,.0f}.")


def _read_layers(path: Path | str, activation: str | None) -> list[network.Layer]:
    try:
        tensors = load_file(path)
    except (OSError, SafetensorError, TypeError, AttributeError):  # The last two for types that NumPy lacks.
        raise InputError(
            f"Can't read {path}. Save the net's float32 state_dict with safetensors.torch.save_file."
        ) from None
    layers = network.from_tensors(tensors)
    if len(layers) > 1 and activation is None:
        remedy = either("--activation relu", '`activation="relu"`')
        raise InputError(
            f"{path} holds weights, and doesn't say what lies between its layers. If that is one ReLU each time, with "
            f"no skip connection and nothing after the last layer, give {remedy}. Other nets would get wrong answers."
        )
    return layers


def _outline(layers: Sequence[network.Layer], low: float, high: float, only_class: bool, most_rows: int) -> Outline:
    if only_class and len(layers[-1].bias) == 1:
        raise InputError("A net with one output has no classes to choose from. Give it one output for each class.")
    try:
        return Outline(
            inputs=layers[0].weight.shape[1],
            layers=[(len(layer.bias), layer.relu) for layer in layers],
            low=low,
            high=high,
            only_class=only_class,
            most_rows=most_rows,
        )
    except ValidationError:
        raise InputError(
            f"A net has at most {MOST_LAYERS} Linear layers of 1 to {WIDEST:,} units, and --most-rows is 1 to 2^24."
        ) from None


def _rehearse(layers: Sequence[network.Layer], outline: Outline, rows: np.ndarray) -> float:
    if rows.shape[1] != outline.inputs:
        raise InputError(f"The net takes {outline.inputs} inputs, and the rows to check it on have {rows.shape[1]}.")
    scores = outline.model_copy(update={"only_class": False})
    _, outputs = run_locally(
        lambda party: inference.answer(party, scores, layers, len(rows)),
        lambda party: inference.ask(party, scores, rows),
    )
    expected = network.evaluate(layers, rows)
    error = float(np.abs(outputs - expected).max())
    if error > _TOLERANCE * np.abs(expected).max():
        raise VerificationError(
            f"On shares the net's outputs are off by more than {_TOLERANCE:.1%} of the largest. Weights are rounded "
            "to six decimals, so rescale the net until its inputs and outputs are near 1."
        )
    return error


def _meet(partner: Channel, own: wire.Message, due: type[wire.Message]) -> Any:
    theirs = wire.decode(partner.exchange(wire.encode(own), _LONGEST_MESSAGE), Outline | _Question)
    if not isinstance(theirs, due):
        parts = either("--model, and the other --rows", "a `Net`, and the other `Rows`")
        raise InputError(f"One side gives {parts}. Both gave the same.")
    return theirs


def _check_agreement(outline: Outline, question: _Question) -> None:
    if question.inputs != outline.inputs:
        raise InputError(f"The net takes {outline.inputs} inputs, and the rows have {question.inputs} columns.")
    if not outline.low <= question.low < question.high <= outline.high:
        raise InputError(f"The net is declared for inputs from {outline.low:g} to {outline.high:g}. Keep within that.")
    if not 0 < question.rows <= outline.most_rows:
        raise PolicyError(f"The net's owner answers at most {outline.most_rows:,} rows. It can raise --most-rows.")
