"""Sentences to fit on: openly labelled ones, the same with their names swapped, and made-up ones.

A sentence is a list of (text, class) pieces, with classes numbered as in `CLASSES`.
"""

import json
import re
import tomllib
from collections import defaultdict
from functools import cache
from itertools import accumulate
from pathlib import Path

from hushfit.redact.names import chinese_words
from hushfit.redact.names.words import words
from hushfit.redact.normalise import normalise

OTHER, PERSON, PLACE, ORGANISATION = range(4)
KINDS = {"PER": PERSON, "LOC": PLACE, "GPE": PLACE, "ORG": ORGANISATION}
HAN = re.compile("[一-鿿]+")
LISTS = chinese_words.LISTS | {
    name: text.split()
    for name, text in tomllib.loads(Path(__file__).with_name("sentences.toml").read_text(encoding="utf-8")).items()
}


@cache
def letters(name):
    return "".join(LISTS[name])


def simplified_forms(folder):
    pairs = (line.split()[:2] for line in (folder / "TSCharacters.txt").read_text(encoding="utf-8").splitlines())
    return {ord(old): ord(new) for old, new in pairs if old != new and max(old, new) < "\uffff"}


def _pieces(tokens):
    pieces = []
    for token, tag in tokens:
        kind = OTHER if tag.endswith("NOM") else KINDS.get(tag[2:5], OTHER)
        if pieces and pieces[-1][1] == kind and (kind == OTHER or tag[0] == "I"):
            token = pieces.pop()[0] + token
        pieces.append((normalise(token).text, kind))
    return pieces


def labelled(folder, held_out):
    """Universal NER's and Weibo's sentences, less the odd lines of the span file `held_out`."""
    lines = held_out.read_text(encoding="utf-8").splitlines()
    banned = {"".join(HAN.findall(json.loads(line)["text"])) for line in lines[1::2]}
    for path in sorted([*folder.glob("zh_gsdsimp*.iob2"), *folder.glob("zh_pud*.iob2"), *folder.glob("weiboNER_2nd*")]):
        for block in path.read_text(encoding="utf-8").split("\n\n"):
            rows = [line.split("\t") for line in block.splitlines() if "\t" in line]
            tokens = [row[1:3] if path.suffix == ".iob2" else (row[0][0], row[1]) for row in rows]
            if tokens and "".join(HAN.findall("".join(token for token, _ in tokens))) not in banned:
                yield _pieces(tokens)


class Corpus:
    def __init__(self, folder, held_out, random):
        self.random = random
        self.forms = simplified_forms(folder)
        self.real = [list(self._tidied(sentence)) for sentence in labelled(folder, held_out)]
        self.seen = defaultdict(list)
        for text, kind in sorted({piece for sentence in self.real for piece in sentence}):
            if kind == OTHER:
                self.seen[kind] += [part for part in re.split("[,。;!?]", text)[1:-1] if 4 < len(part) < 20]
            elif len(text) > 1 and HAN.fullmatch(text.replace("·", "")):
                self.seen[kind].append(text)
        self.ancient = self._names(folder, "Ancient_Names*")
        self.japanese = self._names(folder, "Japanese_Names*")
        self._read_dictionary(folder)

    def _tidied(self, sentence):
        """The sentence in simplified characters, with titles outside the names."""
        for text, kind in sentence:
            text = text.translate(self.forms)
            if kind == PERSON and len(text) > 2 and text[-2:] in LISTS["titles"]:
                yield from [(text[:-2], PERSON), (text[-2:], OTHER)]
            else:
                yield text, kind

    def _names(self, folder, pattern):
        text = next(folder.glob(pattern)).read_text(encoding="utf-8-sig").translate(self.forms)
        return [name for name in text.split() if HAN.fullmatch(name) and 1 < len(name) < 6]

    def _read_dictionary(self, folder):
        """Sorts jieba's words. Its tags for names are often wrong, so a name must also look like one."""
        usual = letters("plain_surnames") + letters("common_surnames")
        given, phonetic = set(letters("given")), set(letters("phonetic"))
        unfit = set(letters("grammar") + letters("noun_endings"))
        ordinary = set(LISTS["ordinary"])
        idioms = set(self._names(folder, "ChengYu*"))
        rare = letters("rare_surnames")
        drugs = words("chinese", "drug_endings")
        self.frequent, self.phrases = set(), []
        self.verbs, self.famous, self.mistaken = [], [], LISTS["ordinary"] * 10
        self.chinese, self.foreign, self.places, self.bodies, self.words, weights = [], [], [], [], [], []
        for line in (folder / "dict.txt").read_text(encoding="utf-8").splitlines():
            word, count, tag = line.split()
            if len(word) < 2 or not HAN.fullmatch(word):
                continue
            if word[1:] in LISTS["titles"]:
                self.phrases += [[(word[0], PERSON), (word[1:], OTHER)]] * (word[0] in usual)
                continue
            proper = tag in ("nr", "nrt", "nrfg", "ns", "nt", "nz", "j") and word not in ordinary
            foreign = len(word) > 2 and phonetic.issuperset(word)
            chinese = len(word) == 3 and word[0] in usual and unfit.isdisjoint(word[1:])
            if not proper and int(count) > 100:
                self.frequent.add(word)
            if tag in ("v", "vn") and int(count) > 300:
                self.verbs.append(word)
            if proper and tag.startswith("nr") and int(count) >= 260 and len(word) < 4:
                self.famous += [word] * (word[0] in usual and word[-1] not in "家州湖山人市桥湾洲姐总")
            is_term = (tag == "nz" and int(count) > 10 and not phonetic.issuperset(word)) or word.endswith(drugs)
            if proper and tag != "j" and (is_term or word in idioms or self._is_phrase(word, tag)):
                self.mistaken.append(word)
            elif not proper:
                if not foreign and not (chinese and tag in ("n", "t") and given.intersection(word[1:])):
                    self.words.append(word)
                    # Words that start with a surname are the ones to learn from.
                    weights.append(int(count) ** 0.6 * (3 if word[0] in usual else 1))
            elif tag.startswith("nr") and phonetic.issuperset(word) and (tag == "nrt" or foreign) and not chinese:
                self.foreign.append(word)
            elif (
                tag.startswith("nr") and chinese and (word[0] in letters("plain_surnames") or given & set(word[1:]))
            ) or (tag.startswith("nr") and len(word) == 3 and word[0] in rare and given.issuperset(word[1:])):
                self.chinese.append(word)
            elif tag == "ns" and (foreign or (len(word) > 2 and word[-1] in "省市县区镇乡村州岛山河江湖")):
                self.places.append(word)
            elif tag == "nt" and len(word) > 4:
                self.bodies.append(word)
        # The dictionary also holds names, and phrases with names in them, under ordinary tags.
        names = {name for name in self.ancient + self.japanese + self.famous + self.foreign if len(name) > 2}

        def is_free(word):
            return names.isdisjoint((word, word[:3], word[:4])) or word in ordinary

        people = {*self.famous, *self.foreign}
        for word in self.words + self.mistaken:
            if word[:3] in people and word[3:] in LISTS["doctrine"]:
                self.phrases += [[(word[:3], PERSON), (word[3:], OTHER)]] * 10
        self.mistaken = list(filter(is_free, self.mistaken))
        self.weights = list(
            accumulate(weight * is_free(word) for word, weight in zip(self.words, weights, strict=True))
        )
        self.given_words = [w for w in self.words if len(w) == 2 and given & set(w) and unfit.isdisjoint(w)]
        self.surnames = letters("plain_surnames") * 4 + letters("common_surnames") * 6 + letters("rare_surnames")
        self.surnames = [
            *self.surnames.translate(self.forms),
            *"王李张刘陈杨黄赵周吴" * 20,
            *LISTS["compound_surnames"],
        ]

    @staticmethod
    def _is_phrase(word, tag):
        """Whether a word with a name's tag is plainly none: it neither starts with a surname nor sounds foreign."""
        if sum(character in letters("phonetic") for character in word) > len(word) / 2:
            return False
        if tag in ("nr", "nrt"):
            surnames = letters("plain_surnames") + letters("common_surnames") + letters("rare_surnames")
            if len(word) > 3:
                return word[:2] not in LISTS["compound_surnames"] + LISTS["japanese_surnames"]
            return word[-1] in letters("noun_endings") or (word[0] not in surnames and word[-1] not in letters("given"))
        return False

    def _one_of(self, *options):
        """Calls one of the (weight, function) options."""
        return self.random.choices([make for _, make in options], [weight for weight, _ in options])[0]()

    def given_name(self):
        pick = self.random.choice
        return self._one_of(
            (35, lambda: pick(self.chinese)[1:]),
            (12, lambda: pick(self.chinese)[1] + pick(self.chinese)[2]),
            (15, lambda: pick(letters("given")) + pick(letters("given"))),
            (10, lambda: pick(self.ancient)[1:][-2:]),
            (7, lambda: pick(self.given_words)),
            (12, lambda: pick(letters("given"))),
            (8, lambda: pick(self.chinese)[2]),
        )

    def chinese_name(self):
        if self.random.random() < 0.3:
            return self.random.choice(self.random.choice([self.chinese, self.chinese, self.famous]))
        name = self.random.choice(self.surnames) + self.given_name()
        if name in self.frequent:
            return self.chinese_name()
        # Lists pad a name of two characters to the width of three.
        return " ".join(name) if len(name) == 2 and self.random.random() < 0.08 else name

    def foreign_name(self):
        pick = self.random.choice
        return self._one_of(
            (35, lambda: pick(self.foreign)),
            (20, lambda: pick(self.foreign)[:2] + pick(self.foreign)[-self.random.randint(1, 3) :]),
            (20, lambda: pick(self.foreign) + "·" + pick(self.foreign)),
            (10, lambda: pick(LISTS["minority"]) + pick(["", "·"]) + pick(LISTS["minority"])),
            (3, lambda: pick(LISTS["minority"])),
            (10, lambda: pick(self.japanese)),
            (3, lambda: pick(LISTS["japanese_surnames"]) + pick(["", pick(self.japanese)[-2:]])),
        )

    def nickname(self):
        pick = self.random.choice
        return self._one_of(
            (4, lambda: pick("小老") + pick(self.surnames)[0]),
            (2, lambda: pick(letters("plain_surnames")) + pick("总总姐哥叔工")),
            (2, lambda: pick("小阿") + pick(letters("given"))),
            (1, lambda: pick(letters("given")) * 2),
            (4, lambda: pick(self.chinese)[1:]),
        )

    def name(self, kind):
        pick = self.random.choice
        if self.random.random() < (0.15 if kind == PERSON else 0.45):
            return pick(self.seen[kind])
        if kind == PERSON:
            return self._one_of((6, self.chinese_name), (4, self.foreign_name))
        brand = pick(self.ancient)[-1] + pick(letters("given"))
        if kind == PLACE:
            return self._one_of((4, lambda: pick(self.places)), (1, lambda: brand + pick(LISTS["district"])))
        return self._one_of(
            (3, lambda: pick(self.bodies)),
            (2, lambda: pick(["", self.name(PLACE)]) + brand + pick(["", self.word()]) + pick(LISTS["firm"])),
            (2, lambda: self.name(PLACE) + "".join(text for text, _ in self.fill(pick(LISTS["office"])))),
        )

    def word(self):
        if self.random.random() < 0.05:
            return self.random.choice(self.mistaken)
        return self.random.choices(self.words, cum_weights=self.weights)[0]

    def fill(self, pattern):
        pick = self.random.choice
        slots = {
            "P": (lambda: self.name(PERSON), PERSON),
            "C": (self.chinese_name, PERSON),
            "F": (self.foreign_name, PERSON),
            "S": (lambda: pick(self.surnames), PERSON),
            "G": (self.nickname, PERSON),
            "L": (lambda: self.name(PLACE), PLACE),
            "O": (lambda: self.name(ORGANISATION), ORGANISATION),
            "W": (self.word, OTHER),
            "V": (lambda: pick(self.verbs), OTHER),
            "R": (lambda: pick(self.mistaken), OTHER),
            "N": (lambda: str(self.random.randrange(10 ** pick([1, 2, 2, 2, 4, 8]))), OTHER),
            "X": (lambda: pick(self.seen[OTHER]), OTHER),
        }
        for index, part in enumerate(re.split("[{}]", pattern)):
            if index % 2 == 0:
                yield part.replace("_", " "), OTHER
            elif part == "E":
                yield from pick(self.phrases)
            elif part in slots:
                yield slots[part][0](), slots[part][1]
            else:
                yield from self.fill(pick(LISTS[part]))

    def swapped(self, sentence):
        return [(self.name(kind) if kind and len(text) > 1 else text, kind) for text, kind in sentence]

    def made_up(self):
        sentence = list(self.fill(self.random.choice(LISTS["patterns"])))
        if self.random.random() < 0.25:
            sentence += [(self.random.choice(",,; "), OTHER), *self.made_up()]
        return sentence

    def epoch(self):
        """The real sentences, with fresh names and made-up sentences each time."""
        named = [sentence for sentence in self.real if any(kind for _, kind in sentence)]
        return [*self.real, *map(self.swapped, named), *(self.made_up() for _ in range(15_000))]
