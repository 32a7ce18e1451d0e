"""Slow callers can't hold all of the memory for bodies."""

from hushfit.device.aggregator.bodies import Bodies


def test_the_oldest_unfinished_body_makes_room_and_a_whole_one_never_does():
    bodies = Bodies(100)
    with bodies.new() as whole, bodies.new() as slow, bodies.new() as prompt, bodies.new() as surplus:
        bodies.add(whole, bytes(40), is_last=True)
        bodies.add(slow, bytes(60), is_last=False)
        bodies.add(prompt, bytes(50), is_last=True)
        bodies.add(slow, bytes(5), is_last=True)
        bodies.add(surplus, bytes(11), is_last=True)
        assert [len(each.content) for each in (whole, slow, prompt, surplus)] == [40, 0, 50, 0]
        assert slow.is_dropped and surplus.is_dropped
    with bodies.new() as later:
        bodies.add(later, bytes(100), is_last=True)
        assert not later.is_dropped
