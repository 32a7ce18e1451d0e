"""`hushfit.vertical.score`: one party's steps through joint scoring."""

import contextlib
from typing import Any, Unpack

import numpy as np
import polars as pl

from hushfit.data.reading import read_declared
from hushfit.errors import InputError, PolicyError, ProtocolError
from hushfit.multiparty.bfv import require_bfv
from hushfit.multiparty.partner import dealer_channel, partner_channel, record_meeting
from hushfit.multiparty.psi import intersect
from hushfit.net.channel import Channel
from hushfit.options import LinkOptions, PartnerOptions, ScoreTermsOptions, VerticalScoreOptions
from hushfit.runs.predict import predictions_frame
from hushfit.runs.run import load_table_run
from hushfit.system.option_groups import filled, takes_options
from hushfit.system.paths import expanded
from hushfit.system.run_layout import SHARE_FILE
from hushfit.system.terminal import say
from hushfit.table_model.schema import Schema
from hushfit.vertical.job import IdOptions, keys_in, people_of
from hushfit.vertical.release import ModelShare
from hushfit.vertical.scoring import decisions, repeats
from hushfit.vertical.scoring.grid import Grid
from hushfit.vertical.scoring.opened_model import OpenedScorer
from hushfit.vertical.scoring.shared_model import SharedScorer
from hushfit.vertical.scoring.terms import ScoreOffer, agree, agree_on_grid, cut_for
from hushfit.vertical.training import Where


@takes_options()
def score(
    run: Where,
    data: Any,
    *,
    receive: bool,
    dealer: str | None = None,
    dealer_key: Where | None = None,
    date_order: str | None = None,
    **options: Unpack[VerticalScoreOptions],
) -> pl.DataFrame | None:
    """Scores the people in both parties' tables with a jointly trained model, for one of the two.

    Args:
        run: This side's folder from `train`.
        data: A path, or a pandas or Polars frame, with this side's columns and one row a person.
        receive: Whether this side gets the scores. Exactly one does, and the other is the sender.
        dealer: A dealer's HOST:PORT, which makes a model in shares quicker.
        dealer_key: The file with that dealer's public key.
        date_order: "dmy" or "mdy", for dates that could be either.
        **options: The fields of `hushfit.options.VerticalScoreOptions`, such as `id`, `peer_key`, `above`, and
            `listen` or `connect`.

    Returns:
        For the receiver, the ID and the prediction of each person in both tables, in this table's order. With `above`,
        the ID and a column of that name. The result is null for a person who is past the sender's `most_scores`. For
        the sender, None.

    Raises:
        InputError: The table, the run or an option can't be used, or the tables have no ID in common.
        PolicyError: The two sides' terms differ, the result would give away a value, or everyone is past the limit.
        PeerError: The partner or the dealer can't be reached, or breaks off.

    Guarantee:
        No ε covers the people who are scored, and nothing is charged. Both sides learn who is in both tables. If both
        follow the protocol, the receiver also learns in which of at most 20 bands the sender's part of each score
        lies, or with `above` one bit about that band. With `exact` the part isn't rounded, and a score then usually
        gives away the row. The bands of a model in shares show both sides a summary of the sender's weights,
        and whether the sender's table passed its check.

    Example:
        >>> scores = hushfit.vertical.score(
        ...     "runs/joint", "applicants.csv", id="person", receive=True, peer_key="shop.pem", listen=9401
        ... )
    """
    ids = IdOptions(**filled(LinkOptions, options))
    partner = filled(PartnerOptions, options)
    asked = filled(ScoreTermsOptions, options)
    above, most = asked["above"], repeats.limit_of(asked["most_scores"], receive)
    if (dealer is None) != (dealer_key is None):
        raise InputError("Give both --dealer and --dealer-key, or neither.")
    rows = people_of(read_declared(data, Schema(), ids.reading), ids)
    table = rows.table
    names = table.cells[table.column(ids.id)]
    scorer: OpenedScorer | SharedScorer
    if (path := expanded(run) / SHARE_FILE).exists():
        dealing = dealer_channel(dealer, dealer_key, partner["patience"]) if dealer and dealer_key else None
        if dealing is None:
            require_bfv()
        scorer = SharedScorer(ModelShare.read(path), table, date_order, receive, dealing or contextlib.nullcontext())
    else:
        scorer, dealing = OpenedScorer(load_table_run(run), table, date_order, receive), None
        if not receive and not asked["exact"]:
            scorer.check_own_rows()
    cut = None if above is None else cut_for(above, scorer.schema)
    own = ScoreOffer(
        model=scorer.identity,
        receives=receive,
        above=above,
        exact=asked["exact"],
        has_dealer=dealing is not None,
        rules=ids.rules,
        columns=scorer.columns,
    )

    with partner_channel(**partner) as (channel, is_first):
        agree(channel, own, scorer.schema)
        with scorer.over(channel):
            if grid := None if own.exact else scorer.grid():
                agree_on_grid(channel, grid)
            opened = _opened(own, grid)
            role = "receiver" if receive else "sender"
            record_meeting(rows, channel, "vertical score", role=role, model=own.model, opened=opened)
            if grid and isinstance(scorer, SharedScorer):
                scorer.check_senders_rows(grid)
            if not receive:
                say(f"For each shared person, the partner will learn {opened}. No ε covers that.")
            elif grid and grid.edges:
                say(f"The partner's part of a score is rounded, and keeps about {grid.kept:.0%} of its variance.")
            shared = np.array(intersect(channel, is_first, keys_in(table, ids), ids.max_partner_ids), np.intp)
            if not len(shared):
                raise InputError("The two tables have no ID in common. Check --id and the rules for IDs.")
            people = shared[_admitted(channel, own, table.cells[shared], names.name, most)]
            if cut is None:
                result = scorer.scores(people, grid)
            else:
                addends = scorer.addends(people, grid, cut)
                result = (decisions.evaluate if receive else decisions.garble)(channel, *addends)
    if result is None:
        return None
    found = predictions_frame(result[:, None], scorer.schema) if cut is None else pl.DataFrame({"above": result})
    if names.name in found.columns:
        names = names.alias(f"{names.name}_id")
    shared.sort()
    places = np.full(len(names), np.nan)
    places[people] = np.arange(len(people))
    in_order = pl.Series(places[shared], nan_to_null=True).cast(pl.UInt32)
    return found.select(pl.all().gather(in_order)).insert_column(0, names.gather(shared))


def _opened(terms: ScoreOffer, grid: Grid | None) -> str:
    """What the receiver learns of a person, in words for the operator and the ledger."""
    if terms.above is not None:
        return f"whether the {'rounded' if grid else 'exact'} prediction is at least {terms.above:g}"
    if grid is None:
        return "exactly what the sender's columns add to the score"
    return f"what the sender's columns add to the score, rounded to one of {len(grid.values)} values"


def _admitted(channel: Channel, terms: ScoreOffer, cells: pl.DataFrame, column: str, most: int) -> np.ndarray:
    """Which shared people are within the sender's limit. It has counted them before the receiver hears."""
    if terms.receives:
        length = -(-len(cells) // 8)
        if len(packed := channel.receive(length)) != length:
            raise ProtocolError("The partner's list of people to score isn't what is due. Check its Hushfit.")
        admitted = np.unpackbits(np.frombuffer(packed, np.uint8), count=len(cells)).astype(bool)
    else:
        assert channel.key is not None
        admitted = repeats.admit(cells, column, terms.rules, channel.key.hex, most)
        channel.send(np.packbits(admitted).tobytes())
    if not admitted.all():
        said = (
            f"People who have been scored for the receiver as often as the sender allows: {(~admitted).sum():,} of "
            f"{len(cells):,}. They get no result. Use their earlier ones, or have the sender raise --most-scores."
        )
        if not admitted.any():
            raise PolicyError(said)
        say(said)
    return admitted
