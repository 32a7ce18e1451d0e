"""Model-labelled cases with invented details. «» marks what must be hidden, and everything else must stay."""

import base64
import json
import pickle
import random
import re

import pytest

from hushfit.redact import Redactor
from hushfit.redact.addresses import find_addresses
from hushfit.redact.cues import cued_spans, label_of_field
from hushfit.redact.cues.table import phrases
from hushfit.redact.patterns import find_patterns

REDACTOR = Redactor(names=False)
HIDDEN = {
    "BIRTH_DATE": """
DOB: «14MAR1981», seen today
dob «14mar81»
DOB: «23 07 1990»
D.O.B. «3-Mar-81» (age 45)
DOB «140381»
DOB«19810314»
b'day is on «March 14th»
Date of birth (DD/MM/YYYY): «14/03/1981»
**Date of birth:** «14 / 03 / 1981»
Date of birth ........ «14.3.81»
The date of birth of the new tenant is «1981/3/14».
She was born in Leeds on «3 May 1980» and moved in 1990.
born on the «14th of March, 1981» at 10:30
born on the «14th day of March 1981»
born on Saturday, «March 14, '81»
I was born on the «fourteenth of March nineteen eighty-one», you know.
My birthday is «March fourteenth».
my birthday's «3/14»
Birthdate: «1981-Mar-14»
Year of birth: «1981»
Geburtsdatum: «14. März 1981»
Er wurde am «14.03.1981» geboren.
geb. «14.03.1981» in Bonn
née le «1er août 1981» à Lyon
Fecha de nacimiento: «14 de marzo de 1981»
nata a Roma il «14 marzo 1981»
data urodzenia «14 III 1981» r.
syntymäaika «14. maaliskuuta 1981»
született «1981. március 14».
Ημερομηνία γέννησης: «14 Μαρτίου 1981»
дата на раждане «14 март 1981» г.
生日是«81年3月14号»
生日：«三月十四日»
出生于«一九八一年三月十四日»，汉族
出生日期為«民國70年3月14日»
他的生日是农历«腊月初八»
«1981.3.14»出生
«81年3月14号»生的
«14/03/1981» is my date of birth
""",
    "ID_NUMBER": """
Her DNI is «48201937K» and it expires soon.
DNI «48.201.937-K»
NIE «X-4820193-L»
my nie is «x4820193l»
PESEL «81031448207» is on the form.
Codice fiscale: «RSS MRA 85T10 A562S»
il mio codice fiscale è «rssmra85t10a562s»
Personalausweis-Nr. «L01X00T47»
Meine Steuer-ID lautet «65 929 970 489».
Le numéro de sécurité sociale du patient est «2 81 03 2A 114 027 63».
Rijksregisternummer «81.03.14-123.45»
BSN «4820.19.377»
rodné číslo «810314/4820»
personnummer «19810314-4820»
CPR «140381-4820»
henkilötunnus «140381A482K»
isikukood «38103144820», asmens kodas «38103144821»
personas kods «140381-14820»
ΑΜΚΑ «14038148207»
Αριθμός ταυτότητας «ΑΚ 482019»
ЕГН: «8103144820»
CNP «1810314482079», OIB «48201937712», EMŠO «1403981500482»
személyi igazolvány száma «482019 AB»
PPS number «4820193TA»
Cartão de Cidadão «48201937 7 ZZ4»
Maltese ID card «482019M»
HKID «A482019(7)»
香港身份證號碼：«A482019(A)»
澳門居民身份證«5482019(7)»
身分證字號«A148201937»
居留證號碼 «AC48201937»
社保卡号«A48201937»已挂失
SIN «482 019 377»
my national insurance number, I think, is «ab 48 20 19 c»
The tax identification number that we hold for her is «48-2019377».
my ID is «X4820193»
ID: «A4820193»
""",
    "PASSPORT": """
台胞证号«04820193»已过期
回鄉證號碼«H4820193700»
港澳通行证«CA4820193»
passport (UK) «548201937», expires 2031-03-04
Passports «A4820193» and «B4820194» were seen
Her passport number is «five four eight two zero one nine».
Reisepass Nr. «C4JXK7T2M»
n° de passeport : «18AB48201»
passport ending in «1937»
""",
    "SSN": "His French social security number is «1 81 03 75 114 027 63».",
    "MEDICAL_RECORD": "NHS no. «482 019 3771»\nKrankenversichertennummer «A482019377»\n健保卡號«000048201937»",
    "DRIVING_LICENCE": "driving licence «MORGA753116SM9IJ»\nFührerschein «B072RRE2I55»",
    "PHONE": """
My number is: «052817734». Say it back to me.
Her number is «4155550142», in the evenings.
my number's «528 177»
my new number is «(052) 817-734»
here is my number «+35 2817734»
you can have my number, it's «52 81 77 34»
his number is «oh five two, eight one seven, double three»
我的号码是«528177»
Tom's number is «052817734»
""",
    "SECRET": """
The job signs in with the API key «qv_8Hn2LxW47tRb09ZkPd31» every night.
export PAYROLL_SECRET_KEY=«u4Tz9Qm27VxLp05Rk8Wn3Hb6»
接口密钥是 «k7Rm20Xq94LpVz51Tb8Nw3» ，不要外传
the token for staging is `«9f8e7d6c5b4a39281706»`
Use this API key please: «Zq81Lm27Xc04Vb55»
DATABASE_URL=postgres://ward_app:«Plum7Kettle42»@db01:5432/ward
broker amqp://intake:«Fern9!Gate»@mq.example.org:5672/main is down
redis://:«p@ss#w/rd»@cache.example.org:6379/0
https://«0a1b2c3d4e5f60718293a4b5»@git.example.org/repo.git
ward:«Plum7»@tcp(db01:3306)/ward
jdbc:oracle:thin:scott/«tiger»@db01:1521:orcl
Server=db01;User Id=sa;Password=«Plum7Kettle»;Encrypt=true
https://example.org/?user=a&password=«Plum7»&page=2
https://example.org/f?sv=1&sig=«Zq81Lm27Xc04Vb55%3D»&se=2
mysql -u root -p«Plum7Kettle» ward
deploy --password «swordfish» --verbose
deploy --api-key «Zq81Lm27Xc04Vb55» --verbose
sshpass -p '«a b c»' ssh host
curl -u ann:«swordfish» https://example.org
CREATE USER ann IDENTIFIED BY '«swordfish»';
ALTER ROLE ann WITH PASSWORD '«swordfish»';
curl -H "Authorization: Bearer «abc.def-123»" https://example.org
Authorization: Basic «YW5uOnN3b3JkZmlzaA==»
Cookie: sid=«a81f3c9e77»; lang=en
Set-Cookie: sid=«a81f3c9e77»; Path=/account; HttpOnly
got «eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.Zq81Lm27Xc04Vb55».
try «sk-proj-Zq81Lm27Xc04Vb55Nn19» or «ghp_Zq81Lm27Xc04Vb55Nn19» or «AKIAZQ81LM27XC04VB55»
my password is «swordfish» and it fails
The password for the guest wifi is «Plum7Kettle».
I changed my password to «Plum7Kettle» today
(password: «Plum7!»)
echo "password=«Moss41Harbor»" done
connect(user="ann", password="«Plum7»")
dbPassword = '«swordfish»'
use key «qv_8Hn2LxW47tRb09ZkPd31» to sign
API key: «AbCdEfGhIjKlMnOpQrStUv»
DB_PASS=«hunter2»
password=«Summer(2024)»
Passwort: «Größe77»
密码改成«Plum7Kettle»了
""",
}
KEPT = """
def sign_in(user, password: str) -> bool:
def sign_in(password: Optional[str] = None, token: str = ""):
password: SecretStr
def read(self, name, pwd=None):
if passwd is None:
user, password = auth_from_url(proxies[scheme])
pwd = (self.password.encode("utf-8"))
self.user, self.password = user, secret
raise TypeError("pwd: expected bytes")
:param password: database password
password: Annotated[str, Field()]
fn check(password: &str, n: u8)
password = Column(String(128))
password = f"{prefix}x"
PWD=/srv/ward/work2
--- PASS: TestLogin2 and pass: 12
Order ID: A4820193, process ID 4820193
cache key=user:1234:profile, sort key createdAtDescending2
password = getpass.getpass("Password: ")
password = input("Enter your password: ")
password = os.environ["DB_PASSWORD"]
password = request.form.get('password')
const password = process.env.DB_PASSWORD;
self.password = password
self.password = hash_password(raw)
user.password = hashed_pw
password = await bcrypt.hash(plain, 10)
connect(user=user, password=db_pass2, port=5432)
login(password=pw)
if password == confirm:
if (password.length < 8) return;
password: ${DB_PASSWORD}
password: "{{ vault_password }}"
PASSWORD=$DB_PASSWORD
password=<your password>
password: ********
password = None
password_min_length = 12
password VARCHAR(255) NOT NULL
interface Login { password: string; }
print(f"password: {password}")
postgres://ann:${PASSWORD}@db01/ward
https://example.org:8080/users/@ann
api_key = os.getenv("OPENAI_API_KEY")
api_key=YOUR_API_KEY
token = tokenizer.eos_token
token = base64.b64encode(raw)
max_tokens=4096 and the token count is 12345678
Authorization: Bearer $TOKEN
The bearer of bad news kept it secret until 2019.
The password is wrong, and the password was changed 3 times.
Your password must be 8-20 characters.
Forgot your password? Click here.
Password: must contain 8 characters
sk-learn-classification-demo and hf_hub_download_timeout
mkdir -p build2 && mysql -p ward
Basic Authentication is described in RFC 7617.
I am 1234567 steps in, at 9 AM 20240302.
to nie 1234567 razy
vivir sin 1000000 de pesos
The passport fee is 12500 and passport applications rose to 1234567.
My passport expires on 14/03/2031.
Her number is 7, and my number one fan has 120000 followers.
Social security paid out 1400000 dollars.
He was born in 1981 and left on 3 May 2001.
DOB unknown, admitted 3 May 2020
The birth rate fell in March 2020.
born 3 weeks early, birth weight 3200 g
The birthday party is on 3 May 2024.
He was born first, and may second it.
护照办理费用12000元
"""
CASES = [(label, case) for label, cases in HIDDEN.items() for case in cases.strip().split("\n")]


def unmarked(case):
    return re.sub("[«»]", "", case)


@pytest.mark.parametrize(("label", "case"), CASES)
def test_a_cue_is_enough(label, case):
    assert REDACTOR.redact(unmarked(case)).text == re.sub("«.*?»", f"[{label}]", case)


@pytest.mark.parametrize("text", KEPT.strip().split("\n"))
def test_a_mention_hides_nothing(text):
    assert REDACTOR.redact(text).text == text


def test_every_cue_works_in_prose_and_as_a_field():
    values = {"number": "48201937", "date": "14.03.1981", "phone": "528177", "password": "Plum7Kettle", "code": "4820"}
    values["key"] = "Zq81Lm27Xc04Vb55"
    cues = {phrase: cue for phrase, cue in phrases("cues").items() if cue.shape in values}
    texts = [f"{phrase} {values[cue.shape]}" for phrase, cue in cues.items()]
    assert [text for text, spans in zip(texts, REDACTOR.find_many(texts), strict=True) if not spans] == []
    assert [phrase for phrase, cue in cues.items() if label_of_field(phrase.upper().replace(" ", "_")) != cue] == []


@pytest.mark.parametrize("detector", [find_patterns, find_addresses])
def test_the_sieve_changes_no_result(detector):
    rng = random.Random(0)
    texts = [unmarked(case) for _, case in CASES] + KEPT.split("\n")
    texts += [
        "12 Elm Street, Denver, CO 80219",
        "Hauptstraße 5",
        "杭州市西湖区青荇路482号",
        "粤B·D12345",
        "JK 20 47 51 B",
    ]
    texts += [
        "a@example.org",
        "2001:db8::1",
        "203.0.113.9",
        "DE89 3704 0044 0532 0130 00",
        "vx:lanhe",
        "幺三九零零四七幺八二六",
    ]
    texts += [change(text) for text in texts for change in (str.upper, str.lower)]
    texts += [rng.choice(texts)[rng.randrange(9) :] + rng.choice(texts)[: rng.randrange(40)] for _ in range(1500)]
    assert detector.many(texts) == [detector(text) for text in texts]


@pytest.mark.parametrize("lead", [0, 700, 1900])
@pytest.mark.parametrize(("size", "width"), [(48, 64), (1190, 64), (2350, 64), (2600, 70)])
def test_no_line_of_a_private_key_is_left(lead, size, width):
    body = base64.b64encode(random.Random(size).randbytes(size)).decode()
    block = "\n".join(body[start : start + width] for start in range(0, len(body), width))
    text = "word " * (lead // 5) + f"\n-----BEGIN RSA PRIVATE KEY-----\n{block}\n-----END RSA PRIVATE KEY-----\nDone"
    left = REDACTOR.redact(text).text.replace("[SECRET]", "").replace("word", "")
    assert left.split() == [
        "-----BEGIN",
        "RSA",
        "PRIVATE",
        "KEY-----",
        "-----END",
        "RSA",
        "PRIVATE",
        "KEY-----",
        "Done",
    ]


@pytest.mark.parametrize("lead", [0, 1500, 1900, 2040])
@pytest.mark.parametrize("size", [100, 600, 4000])
def test_no_part_of_a_long_token_is_left(lead, size):
    claims = json.dumps({"roles": [f"ward-{number}" for number in range(size // 10)]}).encode()
    parts = (b'{"alg":"RS256"}', claims, random.Random(size).randbytes(256))
    token = ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)
    left = REDACTOR.redact("word " * (lead // 5) + f"{token} sent").text
    assert left.replace("[SECRET]", "").replace("word", "").split() == ["sent"]


FIELDS = {
    "BIRTH_DATE": "DoB|D.O.B.|birthDate|patientdob|date_naissance|Date of birth (DD/MM/YYYY)|GEBURTSDATUM|出生日期|"
    "Can I take your date of birth, please?|When were you born?|请问您的生日是哪天？",
    "PERSON": "first_name|LastName|patient.name|Name of the patient|姓名|prénom|What's your name?|mother's maiden name",
    "PHONE": "userPhone|phone2|TEL_NO|mobile|手机号码|What is the best number to reach you on?",
    "ID_NUMBER": "NIE|身份证号码|Identifier (PESEL)|national-id",
    "ADDRESS": "addr|billing_address|address_line_1|收货地址",
    "EMAIL": "e-mail|contactEmailAddress",
    "SECRET": "PGPASSWORD|X-Api-Key|db.password|client_secret|Authorization|cvv",
    None: "file_name|hostname|username|product_name|password_min_length|max_tokens|phone_model|ip_address|id|"
    "customer_id|place_of_birth|birth_weight|has_phone|passport_expiry_date|next_page_token|手机型号|email_verified|"
    "How do I reset my password?|Is the phone working?|",
}


@pytest.mark.parametrize(("label", "name"), [(label, name) for label in FIELDS for name in FIELDS[label].split("|")])
def test_what_a_field_announces(label, name):
    assert label_of_field(name) == label


VALUES = {
    "dob": "«29659»|Sure, it is «14 March 1981».|unknown|«１９８１年３月１４日»|«1981-03-14T00:00:00Z»",
    "name": "«Odile Stanwick»|«STANWICK, ODILE»|«方向明»|«Anna-Lena»|"
    "get_weather|nginx|report.pdf|Basic Plan|财务部|Content-Type",
    "first_name": "«marisol»|«An»|«Will»|null|{{ first }}|user.first_name",
    "What's your name?": "It's «Ann Lee», thanks.|I'd rather not say.|我叫«贺知遥»|«Ann Lee» and I need help",
    "ssn": "«482019377»|It is «482 01 9377», I think.|N/A",
    "phone": "«+44 20 7946 0958»|«(415) 555-0142»|iPhone 15|2",
    "address": "«12 Elm Street», Denver, «CO 80219»|«Rose Cottage»|10.0.0.1|0x7ffe12|db.example.org:5432",
    "password": "«correct horse battery»|«password»|«Ab[c]9»|"
    "«not4you»|«my dog rex»|${DB_PASS}|str|It is «hunter2».|I forgot it",
    "token": "«Zq81Lm27Xc04Vb55»|the|running",
    "pin": "«0042»|13",
}


@pytest.mark.parametrize(("name", "case"), [(name, case) for name in VALUES for case in VALUES[name].split("|")])
def test_the_value_within_a_field(name, case):
    value = unmarked(case)
    label = pickle.loads(pickle.dumps(label_of_field(name)))
    assert [value[start:end] for start, end, _ in cued_spans(label, value)] == re.findall("«(.*?)»", case)
