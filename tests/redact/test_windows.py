import random

from hushfit.redact.windows import around_clues, windows_of_many

PIECES = [
    "a",
    "word",
    "Password",
    "dbpassword",
    "born",
    "passed",
    "7",
    "123456",
    "@",
    "::",
    "x/",
    "[at]",
    "一",
    "二",
    "三",
    "好",
    "路",
    "é",
    ".",
    "\n",
] + [" "] * 8


def texts():
    rng = random.Random(0)
    rare = [1 if piece in ("a", "word", "好", " ", "é") else 0.03 for piece in PIECES]
    return ["".join(rng.choices(PIECES, rare, k=rng.choice([0, 1, 3, 30, 300]))) for _ in range(600)]


def test_a_batch_gives_each_text_its_own_windows():
    alone = [(index, *window) for index, text in enumerate(texts()) for window in around_clues(text)[0]]
    assert len(alone) > 200
    assert windows_of_many(around_clues, texts()) == alone
    assert windows_of_many(around_clues, []) == windows_of_many(around_clues, ["", "plain"]) == []


def test_a_text_alone_has_the_same_windows():
    rng = random.Random(1)
    dense = ["".join(rng.choices([*PIECES, "x" * 170, "9" * 170], k=rng.randrange(25))) for _ in range(2000)]
    for text in texts() + dense:
        assert [window[1:] for window in windows_of_many(around_clues, [text])] == around_clues(text)[0]


def test_more_text_changes_no_window_before_the_horizon():
    for text in texts()[:200]:
        whole = around_clues(text)[0]
        for cut in range(0, len(text), 7):
            windows, horizon = around_clues(text[:cut])
            assert [w for w in windows if w[1] < horizon] == [w for w in whole if w[1] < horizon]
