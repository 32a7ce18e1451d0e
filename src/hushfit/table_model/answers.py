"""The words that say yes or no, and those that say whether an event was seen."""

# In each pair, the first word says that an event wasn't seen and the second that it was.
_ANSWER_PAIRS = "no/yes n/y false/true f/t nein/ja nee/ja nej/ja non/oui no/si no/sí não/sim nie/tak нет/да 否/是 无/有"
EVENT_PAIRS = f"""
    {_ANSWER_PAIRS}
    alive/dead alive/died alive/death alive/deceased living/deceased survived/died 存活/死亡
    censored/event censored/observed censored/uncensored censored/dead censored/died censored/death censored/failed
    active/churned retained/churned stayed/left
"""
EVENTS = {"0": 0.0, "1": 1.0} | {
    word: float(seen) for pair in EVENT_PAIRS.split() for seen, word in enumerate(pair.split("/"))
}
ANSWERS = {"0": 0.0, "1": 1.0} | {
    word: float(is_yes) for pair in _ANSWER_PAIRS.split() for is_yes, word in enumerate(pair.split("/"))
}
YES_WORDS = ("1", *(pair.split("/")[1] for pair in _ANSWER_PAIRS.split()))
