"""Model-labelled cases with invented details. «» marks what must be hidden, and everything else must stay."""

import contextlib
import csv
import io
import itertools
import json
import re
import sqlite3
import tomllib
from xml.etree import ElementTree
from xml.sax.saxutils import escape, quoteattr

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from hushfit import InputError
from hushfit.redact import Memory, Redactor, Span
from hushfit.redact.files import redact_text
from hushfit.redact.stream import placeholders
from hushfit.redact.structure.quoting import escaped, quoting_of, value_of

from support.damaged_messages import SCALE
from support.mutations import mutations

seeded = settings(max_examples=120, derandomize=True, deadline=None)


def capitalised(text):
    return [Span(*match.span(), "PERSON") for match in re.finditer(r"[A-Z][a-z]+(?:,? ?[A-Z][a-z]+)*", text)]


PLAIN = Redactor(names=False)
NAMES = Redactor(english=capitalised, chinese=lambda text: [])
CASES = [
    r'{"msg": "Contact:\n«ann@example.org»\nthanks", "name": "«\u8d3a\u77e5\u9065»"}',
    r'{"body": "{\"password\": \"«Cedar3Rocket»\"}", "cmd": "echo \"password=«Moss41Harbor»\" done"}',
    '{"name": {"first": "«Ann»", "last": "«Lee»"}, "phones": ["«80004726»"], "password": null, "x": "abc"}',
    "INFO got {'first_name': '«O\\'Neil»', 'dob': datetime.date(«1981, 3, 14»), 'ok': True} for «O'Neil»",
    '{\n  "password": "«a b\\"c»",\n  "fields": [{"name": "dob", "value": "«14 3 81»"}]\n}\nthen prose',
    '{"product": {"name": "Blue Kettle"}, "n": 12345678901234567.89, "big": 1e400}',
    '  "passport": "«548201937»",\n',
    r'"C:\\users\\u0041bc"',
    '[{"role":"assistant","content":"What is your date of birth?"},{"role":"user","content":"«14 March 1981»"}]',
    '<Patient><name><family value="«Quade»"/></name>\n<birthDate\n value="«1974-09-09»"/></Patient>',
    '<t><system value="phone"/><value value="«80004726»"/><![CDATA[«a@example.org»]]> «b&#64;example.org» &amp;</t>',
    "<table><tr><th>Name</th><th>Ward</th><th>DOB</th></tr>\n<tr><td>«Ann Lee»</td><td>Blue</td><td>«1/2/81»</td></tr>",
    '<label>Passport no</label> <input value="«548201937»"><input value="«hunter22»" type="password">',
    "<p><b>DOB:</b> «14MAR81»</p> Ann <«ann@example.org»>",
    'name,dob,note\r\n"«Lee, Ann»",«1981-03-14»,"said ""hi""\nto «a@example.org»"\r\n«Bob Ray»,«14MAR81»,ok\r\n',
    "\ufeffid\tssn\n7\t«482019377»\n",
    "| Name | SSN |\n|---|---|\n| «Ann Lee» | «482019377» |\n\n| Field | Value |\n|--|--|\n| **DOB** | «14 3 81» |",
    "<?xml version='1.0'?><p>\n\n<dob>\n\n  <value>«14 3 81»</value>\n</dob>\n\n<n>\n\npwd=«\"Plum7 x»</n></p>",
    "<patient>\n\n  <passport>\n\n    «548201937»\n  </passport>\n</patient>\n",
    "id,dob\n1,«1/2/81»\n\n\n# note\n2,«1/2/82»\nname,ssn,visits\n«Ann Lee»,«482019377»,3\n",
    "dob\n«1981-03-14»\n«1/2/80»\n",
    "GET /a?first_name=«Mari+sol»&to=«ann%40example.org»&q=%7B%22dob%22%3A%22«1%2F2%2F81»%22%7D&page=2 HTTP/1.1",
    "Name: «Ann Lee»  DOB: «14/03/1981» Ward: Blue\nLast name: «Price»\n«Price» asked the price.",
    "DB_PASSWORD=«abc def»\nuser:\n  name:\n    first: «Ann»\n  phones:\n    - «80004726»\n  role: Admin\n",
    r'level=info msg="hi\n«ann@example.org»" first_name=«Tom» ts=1761204588335',
    "MSH|^~\\&|A|B|C|D|20240302||ADT^A01|1|P|2.5\rPID|1||«123456»^^^H^MR||«QUADE»^«MARISOL»||«19810314»|F\r",
    "NK1|1|«O\\T\\Neil»^«Tom»|SPO||^PRN^PH^^^«303»^«5550142»",
    "Agent: Can I take your date of birth, please?\nCustomer: Sure, it is «14 March 1981».",
    "def sign_in(user, password: str) -> bool:\n    password = get_password()\n    name = user.name\n",
    "saved /home/«mquade»/a.txt and C:\\Users\\«Ann Lee»\\x and /home/ubuntu/",
    "姓名：«张三»，性别：男\n«张三»来了",
    "My passport number is «548201937». I say it again for all of you who are here: «548 201 937», not 75482019370.",
    "NAME            DOB          N\n«Odile Stanwick»  «1981-03-14»   48201\n                «1974-09-09»   5\nDone.",
    " id |    dob     | n\n----+------------+--\n  1 | «1981-03-14» | 2",
    '"Last, First","Date of\nbirth",total\n"«Price, Grace»",«14/03/1981»,5',
    "INSERT INTO p (id, n, ssn) VALUES (1, 482019376, '«482019377»');",
    "insert into `p` (`last_name`, `at`, `ssn`) values\n('«O''Neil»', f(1, 2), «482019377»),\n(NULL, 'a,b', ?);",
    "COPY public.p (id, dob, n) FROM stdin;\n1\t«1981-03-14»\t4\n\\.",
    '{"columns": ["id", "dob"], "data": [[1, "«1981-03-14»"]]} [["dob", "n"], ["«1/2/80»", 5]]',
    '<identifier><system value="urn:oid:1.2.36"/><value value="«4820193»"/></identifier>',
    "- name: DB_PASSWORD\n  value: «Fern9Gate»\n- name: MODE\n  value: fast\nsecret: |\n  «Moss4Lantern»\n",
    "machine example.org\n  login app\n  password «swordfish»\nThe default login and password are printed below.",
    "db:\n  password: «Fern9 Gate» # prod\nPassword: «a # b9»",
    "PGPASSWORD=«lark77» psql -h db\necho app:«Reed5Otter» | chpasswd",
    "<pwd><![CDATA[«Ce<dar3»]]></pwd> <Name> «Ann Lee»</Name>",
    "[10:02] <bot> What is your date of birth?\n[10:03] <«grace»> one moment\n[10:03] <«grace»> «14/03/81»",
    "\x1b[36mfirst_name\x1b[0m=\x1b[35m«Grace»\x1b[0m \x1b[36mn\x1b[0m=4 to \x1b[1m«a@example.org»\x1b[0m",
    "self.first_name = first_name\nlast_name = last_name\nf(surname=row.last)",
    "Next of kin: «rose hill»\nMy number, if you need it, is «052817734». Our number of users is 12345678.",
    'name,ssn\n**«Ann Lee»**,"«482,019,377»"\n«김민준»,\n«Tom Ray» («Jones») ,',
]
TEXTS = [re.sub("[«»]", "", case) for case in CASES]


@pytest.mark.parametrize(("case", "text"), list(zip(CASES, TEXTS, strict=True)), ids=range(len(CASES)))
def test_cases(case, text):
    marked = text
    for start, end, _ in reversed(PLAIN.find(text)):
        marked = f"{marked[:start]}«{marked[start:end]}»{marked[end:]}"
    assert marked == case


def test_a_masked_number_becomes_a_string_at_any_depth():
    masked = json.loads(PLAIN.redact(json.dumps({"phone": 4155550142, "body": json.dumps({"ssn": 482019377})})).text)
    assert (masked["phone"], json.loads(masked["body"])) == ("[PHONE]", {"ssn": "[SSN]"})


@pytest.mark.parametrize("text", ["The patient, wei zhang, is stable.", "patient, wei zhang, stable\n"])
def test_a_sentence_with_commas_is_no_header(text):
    def model(passage):
        return [Span(*name.span(), "PERSON") for name in re.finditer("wei zhang", passage)]

    redactor = Redactor(english=model, chinese=lambda text: [])
    assert streamed(redactor, text, [3]) == redactor.redact(text).text == text.replace("wei zhang", "[PERSON]")


def test_a_cue_is_no_name():
    assert NAMES.redact("his Aadhaar number is 4820 1937 5610").text == "his Aadhaar number is [ID_NUMBER]"


def test_masked_keys_stay_apart():
    masked = PLAIN.redact('{"ann@example.org": 1, "bob@example.org": 2}').text
    assert json.loads(masked) == {"[EMAIL]": 1, "[EMAIL_2]": 2}


def test_masked_sql_still_runs():
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE p (surname, ssn, n)")
        database.execute(PLAIN.redact("INSERT INTO p (surname, ssn, n) VALUES ('O''Neil', 482019377, 3)").text)
        assert database.execute("SELECT * FROM p").fetchall() == [("[PERSON]", "[SSN]", 3)]


def test_a_span_knows_its_value_and_how_to_write_it_back():
    text = json.dumps({"html": "<password>Zoë &amp; 77x</password>"})
    [span] = PLAIN.find(text)
    assert value_of(span, text) == "Zoë & 77x"
    assert escaped('"<', quoting_of(span)) == '\\"&lt;'


def test_names_models_read_prose_alone_and_in_one_batch():
    calls = []

    def model(passage):
        raise AssertionError("`many` is preferred")

    model.many = lambda passages: calls.append(passages) or [capitalised(passage) for passage in passages]
    texts = ['{"Note": "saw Zoe\\nand Tom", "last_name": "Quade"}', "Name,Ward,DOB\n", "<Note>saw Ann</Note>"]
    results = Redactor(english=model, chinese=lambda text: []).redact_many(texts)
    assert [text for text, _ in results] == [
        '{"Note": "saw [PERSON]\\nand [PERSON]", "last_name": "[PERSON]"}',
        "Name,Ward,DOB\n",
        "<Note>saw [PERSON]</Note>",
    ]
    assert len(calls) == 1 and not re.search("Note|Quade", "".join(calls[0]))


def test_a_chat_log_s_speaker_is_no_tag():
    assert streamed(NAMES, "<Marisol> hello", [1]) == "<[PERSON]> hello"


def test_own_patterns_still_see_syntax():
    redactor = Redactor(names=False, patterns={"STAFF": r"<staff>(?P<hide>\w+)</staff>"})
    assert redactor.redact("<staff>ab</staff>").text == "<staff>[STAFF]</staff>"


def test_a_memory_carries_values_and_questions_and_forgets_the_oldest():
    memory = Memory(capacity=2)
    PLAIN.find("What is your date of birth?", memory=memory)
    assert PLAIN.redact("14/03/1981", memory=memory).text == "[BIRTH_DATE]"
    assert PLAIN.redact("so 14.03.1981", memory=memory).text == "so [BIRTH_DATE]"
    memory.add("Price", "PERSON")
    memory.add("Quade", "PERSON")
    assert PLAIN.redact("14.03.1981 PRICE price Pricey", memory=memory).text == "14.03.1981 [PERSON] price Pricey"


@pytest.mark.parametrize("texts", ["one text", ["a", None]])
def test_a_batch_of_anything_but_texts_is_refused(texts):
    with pytest.raises(InputError, match="batch"):
        PLAIN.find_many(texts)


DETAILS = ["ann@example.org", "415-555-0142", "password: Moss41Harbor"]
BITS = [*DETAILS, "Ann Lee", "4172 Larkmoor Lane, Denver", "贺知遥", "😀", "dob=", "<b>", "a%40", "&lt;", '{"a":']
values = st.lists(st.sampled_from(BITS + list("\"'\\,<>&|\n\t ") + [" "] * 8), max_size=7).map("".join)
keys = st.sampled_from(["name", "dob", "phone", "password", "note", "value", "address", "count"])
documents = st.recursive(
    values | st.sampled_from([None, True, 13900471826, -1.5, 19810314]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=8,
)


def is_masked_copy(after, before):
    if isinstance(before, dict):
        return list(after) == list(before) and is_masked_copy(list(after.values()), list(before.values()))
    if isinstance(before, list):
        return len(after) == len(before) and all(map(is_masked_copy, after, before))
    if after == before or not isinstance(after, str):
        return after == before
    kept = re.split(r'"?\[[A-Z_]+\]"?', after)
    return len(kept) > 1 and re.fullmatch(".+".join(map(re.escape, kept)), str(before), re.DOTALL)


@pytest.mark.parametrize("redactor", [PLAIN, NAMES])
@seeded
@given(st.dictionaries(keys, documents, max_size=4), st.sampled_from([None, 2]), st.booleans())
def test_json_stays_valid_and_otherwise_unchanged(redactor, document, indent, in_ascii):
    document["to"] = "\nbob@example.org"
    text = json.dumps(document, indent=indent, ensure_ascii=in_ascii)
    masked, spans = redactor.redact(text)
    assert is_masked_copy(json.loads(masked), document) and "bob@" not in masked
    restored = json.loads(placeholders(text, spans, name=lambda span: value_of(span, text)))
    assert restored.keys() == document.keys() and restored["to"] == document["to"]


@pytest.mark.parametrize("redactor", [PLAIN, NAMES])
@seeded
@given(st.lists(st.tuples(keys, values, values), max_size=4))
def test_xml_stays_valid_and_otherwise_unchanged(redactor, elements):
    def contents(text):
        return [[each.tag, each.get("value"), each.text] for each in ElementTree.fromstring(text).iter()]

    body = "".join(f"<{tag} value={quoteattr(value)}>{escape(text)}</{tag}>" for tag, value, text in elements)
    text = f"<Root>{body}<to>bob&#64;example.org</to></Root>"
    masked = redactor.redact(text).text
    assert is_masked_copy(contents(masked), contents(text)) and "bob" not in masked


@pytest.mark.parametrize("redactor", [PLAIN, NAMES])
@seeded
@given(st.lists(st.tuples(values, values), max_size=4), st.sampled_from(",;\t"), st.sampled_from([0, 1]))
def test_csv_stays_valid_and_otherwise_unchanged(redactor, pairs, delimiter, quoting):
    rows = [["name", "note", "dob"], *([*pair, "14MAR81"] for pair in pairs)]
    csv.writer(file := io.StringIO(), delimiter=delimiter, quoting=quoting).writerows(rows)
    masked = redactor.redact(file.getvalue()).text
    assert is_masked_copy(list(csv.reader(io.StringIO(masked), delimiter=delimiter, strict=True)), rows)
    assert "14MAR81" not in masked


@pytest.mark.parametrize("flow", [False, None, True])
def test_yaml_stays_valid_and_keeps_its_shape(flow):
    def document(name, password, phone, email):
        user = {"surname": name, "password": password, "phones": [phone], "n": 2}
        return {"user": user, "db": {"password": password}, "to": [f"{email} is mine"], email: ["MAIN"], "pwd": []}

    for password in ("Fern9Gate", "9: it's", "9:x\\"):
        before = document("O'Neil", password, 4155550142, "bob@example.org")
        text = yaml.safe_dump(before, default_flow_style=flow, width=1000)
        masked = yaml.safe_load("".join(redact_text(PLAIN, text, ".yaml")))
        assert masked == document("[PERSON]", "[SECRET]", "[PHONE]", "[EMAIL]")


def test_toml_stays_valid():
    text = '[A]\ndob = 1981-03-14 # "x\nphones = [4155550142]\nn = """\nto a@example.org\n"""\npassword = "Fern9"\n'
    assert tomllib.loads("".join(redact_text(PLAIN, text, ".toml"))) == {
        "A": {"dob": "[BIRTH_DATE]", "phones": ["[PHONE]"], "n": "to [EMAIL]\n", "password": "[SECRET]"}
    }


fragments = st.builds(
    lambda text, a, b: text[a : a + b], st.sampled_from(TEXTS), st.integers(0, 40), st.integers(0, 90)
)
mixtures = st.lists(st.sampled_from([*TEXTS, *BITS, "\n", "\r", " ", "\u200b"]) | fragments, max_size=8).map("".join)


def streamed(redactor, text, sizes):
    stream, parts, start = redactor.stream(), [], 0
    endless = itertools.cycle(sizes)
    while start < len(text):
        size = next(endless)
        parts.append(stream.feed(text[start : start + size]))
        start += size
    return "".join(parts) + stream.close()


@pytest.mark.parametrize("redactor", [PLAIN, NAMES])
@seeded
@given(mixtures, st.lists(st.integers(1, 20), min_size=1, max_size=4))
def test_a_stream_equals_the_whole(redactor, text, sizes):
    assert streamed(redactor, text, sizes) == redactor.redact(text).text


@pytest.mark.parametrize("redactor", [PLAIN, NAMES])
@seeded
@given(st.lists(mixtures | values | fragments, max_size=5), st.sampled_from([None, "dob", "last_name"]))
def test_a_batch_equals_single_calls(redactor, texts, field):
    assert redactor.redact_many(texts, field) == [redactor.redact(text, field=field, memory=Memory()) for text in texts]


def test_a_line_longer_than_the_limit_is_read_in_parts():
    records = [{"ssn": 482019377 + index, "note": "贺 a@example.org"} for index in range(700)]
    text = json.dumps({"rows": records, "body": json.dumps(records)})
    masked = PLAIN.redact(text).text
    expected = [{"ssn": "[SSN]", "note": "贺 [EMAIL]"}] * 700
    assert json.loads(masked)["rows"] == json.loads(json.loads(masked)["body"]) == expected
    assert streamed(PLAIN, text, [5003]) == masked


def test_prose_with_punctuation_still_streams_by_the_word():
    stream = PLAIN.stream()
    text = 'Here is the plan: first, say "hello" [1] & wait (a < b), and ' + "then go on " * 10
    assert len("".join(map(stream.feed, text))) > len(text) - 40


def test_json_between_a_prompts_tags_stays_json():
    masked = Redactor(names=False).redact('<context>\n\n{"passport": 548201937}\n</context>').text
    assert masked == '<context>\n\n{"passport": "[PASSPORT]"}\n</context>'


@pytest.mark.parametrize("above", ["<context>\n\n", "<p>Hello\n\n", "<name>\n\n<b>x</b>\n", "<password> is needed\n\n"])
@pytest.mark.parametrize(
    "text",
    [
        "name,dob,ssn\nAnn Lee,14MAR81,482019377\nBob Ray,1/2/81,482019378\n",
        "name,note,ssn\nAnn Lee,a<br>b,482019377\nBob Ray,ok,482019378\n",
        '{"password": "ab<c>d9", "ssn": 482019377}\n',
        "10:01 <annlee> hello\n",
    ],
)
def test_a_tag_that_never_closes_changes_nothing_after_a_blank_line(above, text):
    assert PLAIN.redact(above + text).text.endswith(PLAIN.redact(text).text)


def test_damaged_structures_are_still_read_and_stream_alike():
    for seed, case in enumerate(CASES):
        for content in mutations(re.sub("[«»]", "", case).encode(), SCALE, seed):
            text = content.decode(errors="replace")
            assert streamed(PLAIN, text, [7, 300]) == PLAIN.redact(text).text
