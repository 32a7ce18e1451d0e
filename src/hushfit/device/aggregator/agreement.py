"""How the two aggregators agree on a round's batch: the reports that both hold, and whose proofs pass.

The leader fetches the helper's verifier shares as they arrive, and proposes the reports that pass, with its own
shares. The helper checks each proposal for itself. Each side writes a step down before the other hears of it, and any
message may be sent again, so either can be killed at any point.
"""

import time
from collections.abc import Sequence

from hushfit.device.aggregator.rounds import Question, Rounds
from hushfit.device.aggregator.store import RoundRecord, Stage, Standing
from hushfit.device.calls import Close, Exchange, Exchanged, Verifier
from hushfit.errors import ProtocolError

_DIGEST_BYTES = 32


def next_exchange(rounds: Rounds) -> Exchange:
    """The leader's next message about the current round. It stops the round's uploads when they are due to stop."""
    store, question, record = rounds.store, rounds.question, rounds.store.current()
    assert question is not None and record is not None
    with store.transaction():
        is_full = record.uploads is not None and store.in_batch() >= record.uploads
        proposed = store.reports(Standing.PROPOSED, question.page)
        if (is_full and not proposed) or seconds_left(record) == 0:
            store.stop_uploads(record.number)
        while not proposed and (ready := store.reports(Standing.READY, _room(rounds, record, question))):
            passed = _passing(question, ready, [store.offer_of(each.device) for each in ready])
            for report, has_passed in zip(ready, passed, strict=True):
                if has_passed:
                    store.move(report.device, Standing.READY, Standing.PROPOSED)
                    proposed.append(report)
                else:
                    store.drop_report(report.device)
        dropped = [each.device for each in store.reports(Standing.WITHDRAWN, question.page)]
    is_closing = rounds.taking_uploads() is None
    return Exchange(
        round=record.number, after=record.heard_until, proposed=proposed, dropped=dropped, is_closing=is_closing
    )


def answer_exchange(rounds: Rounds, request: Exchange) -> Exchanged:
    """The helper's reply."""
    store, question = rounds.store, _question(rounds, request.round)
    if question is None:
        return Exchanged(accepted=[False] * len(request.proposed), offers=[], until=request.after)
    if max(len(request.proposed), len(request.dropped)) > question.page:
        raise ProtocolError("The leader's message is too long.")
    with store.transaction():
        if request.is_closing:
            store.stop_uploads(request.round)
        for device in request.dropped:
            store.drop_report(device)
        accepted = _passing(question, request.proposed, [store.report_of(each.device) for each in request.proposed])
        for report, is_accepted in zip(request.proposed, accepted, strict=True):
            if is_accepted:
                store.move(report.device, Standing.HELD, Standing.COUNTED)
    offers, until = store.reports_after(request.after, question.page)
    return Exchanged(accepted=accepted, offers=offers, until=until)


def take_reply(rounds: Rounds, request: Exchange, reply: Exchanged) -> bool:
    """The leader writes down what the helper said. Returns whether either side had any news."""
    store, question = rounds.store, rounds.question
    assert question is not None
    longest = max((len(each.header) + len(each.share) for each in reply.offers), default=0)
    if len(reply.accepted) != len(request.proposed) or longest > _DIGEST_BYTES + question.vdaf.verifier_share_size:
        raise ProtocolError("The helper's reply doesn't fit the leader's message.")
    if not (request.proposed or request.dropped or reply.offers):
        return False
    with store.transaction():
        for report, is_accepted in zip(request.proposed, reply.accepted, strict=True):
            if is_accepted:
                store.move(report.device, Standing.PROPOSED, Standing.COUNTED)
            else:
                store.drop_report(report.device)
        # A device enrols with both before it uploads. Keeping others' offers would let the helper fill this disk.
        store.add_offers(request.round, [each for each in reply.offers if store.enrolled(each.device)], reply.until)
        for device in (*request.dropped, *(offer.device for offer in reply.offers if not offer.share)):
            store.drop_report(device)
    return True


def answer_close(rounds: Rounds, request: Close) -> bool:
    """The helper closes the round, if its batch is the leader's. Returns whether it was still to be closed."""
    if _question(rounds, request.round) is None:
        return False
    if rounds.taking_uploads() or request.checksum != rounds.checksum():
        raise ProtocolError(
            f"The aggregators hold different batches for round {request.round + 1}, so it can't be released. One of "
            "them must have gone back to an older copy of its store. Put the latest back, or write a new task."
        )
    rounds.close()
    return True


def seconds_left(record: RoundRecord) -> float | None:
    return None if record.seconds is None else max(0.0, record.opened + record.seconds - time.time())


def _room(rounds: Rounds, record: RoundRecord, question: Question) -> int:
    # The cut-off is exact, so that one more device can push at most one other out of the batch.
    room = question.page if record.uploads is None else record.uploads - rounds.store.in_batch()
    return max(0, min(question.page, room))


def _passing(question: Question, leaders: Sequence[Verifier], helpers: Sequence[Verifier | None]) -> list[bool]:
    """Which pairs are shares of one report, with a proof that passes."""
    matched = [
        theirs.share if theirs is not None and theirs.header == ours.header else b""
        for ours, theirs in zip(leaders, helpers, strict=True)
    ]
    return question.vdaf.decide([each.share for each in leaders], matched).tolist() if leaders else []


def _question(rounds: Rounds, number: int) -> Question | None:
    """The question of the round that the leader names, or None once that is answered."""
    record = rounds.store.round(number)
    if record is None:
        raise ProtocolError(f"Round {number + 1} hasn't been opened at the helper.")
    return None if record.stage == Stage.ANSWERED else rounds.question
