"""English names by the default model. The examples are model-labelled, with <> around all that must be hidden."""

import re

import pytest

from hushfit.redact import Redactor

LOWER_CASE = [
    "I spoke to <marisol quade> on Monday about the lease.",
    "Please forward the contract to <tobias wrenfield> by Friday.",
    "The form was signed by <ngozi okafor> on Tuesday.",
    "Yesterday <anselm dray> missed the Monday meeting.",
    "We owe <priya raghunathan> a refund for March.",
    "My landlord <dmitri volkonsky> raised the rent in June.",
    "I met <grace okafor> on Friday.",
    "Can you ask <mark brown> about the Q3 figures?",
    "On Monday I told <kwame> about the lease.",
    "I think <siobhan> said it was due on Friday.",
    "Please email <sean o'brien> before Thursday.",
    "The new tenant is <ines falk>, starting in May.",
    "Talked with <li wei> on Monday about the visa.",
    "Lunch with <jun park> on Friday.",
    "Invoice approved by <hannah price> on Monday.",
    "Spoke to <Marisol quade> on Monday.",
    "The report from <oluwaseun adeyemi-clarke> is due Monday.",
    "Our contact there is <ludo van der berg>, I believe.",
]
CAPITALS = [
    "Spoke to <OKAFOR> about the lease.",
    "Account holder <MARISOL QUADE> has moved.",
    "Please call <GRACE PRICE> today.",
    "PATIENT <MARK BROWN> WAS DISCHARGED",
    "<TOBIAS WRENFIELD>",
]
FILES = [
    "Saved the scan as <Marisol_Quade>_discharge.pdf today.",
    "See /srv/scans/<tobias_wrenfield>_mri.dcm for details.",
    "Attached: CV-<Ngozi-Okafor>-2024.docx",
    "Open <AnselmDray>Resume.pdf first.",
    "File <QUADE_MARISOL>_20240311.pdf was uploaded.",
    "backup_<okonkwo>.zip",
    "Uploaded <Okafor>_referral.pdf to the portal.",
    "Wrote /data/exports/<john.smith>/report.csv",
    "Error in /home/<jsmith>/project/main.py",
    r"Path is C:\Users\<mquade>\Documents\notes.txt",
    r"Path is C:\Users\<Marisol Quade>\Documents\notes.txt",
    "cd /Users/<priya>/code",
    "payslip_<grace_price>_march.pdf",
    "s3://bucket/patients/<ines-falk>/scan.png",
    "The branch is feature/<dmitri_volkonsky>_fix",
    "Shared <PriyaRaghunathan> with the team.",
    r"Look in /home/ubuntu/app and C:\Users\Public\Desktop.",
    "Saved the scan as annual_report_final.pdf today.",
    "See src/utils/date_parser.py and node_modules/lodash/index.js.",
    "Call getUserName in AccountService, or you get a NullPointerException.",
    "Open Quarterly_Budget_Forecast.xlsx and Discharge_Summary.pdf.",
    "Set max_retries and read_timeout in nginx.conf.",
    "Load sklearn.linear_model and scipy.optimize first.",
    "The file is IMG_2041.jpeg or Screenshot_2024.png or Untitled.docx.",
]
RARE_WORDS = [
    "Thanks bro, that was sooo good on Monday",
    "Patient tachycardic and afebrile on Monday",
    "return shutil.copyfileobj(fsrc, fdst)",
    "Run kubectl rollout restart on Monday.",
    "On Monday she had bibasilar crackles and pedal edema.",
    "I ordered chicken tikka masala on Friday.",
    "I made gnocchi alfredo and tiramisu on Sunday.",
    "The Monday scan showed hepatic steatosis and mild splenomegaly.",
    "I will mark the bill as paid on Monday.",
    "I hope the rose bush survives until May.",
]
THINGS = [
    "I moved the service from Django to Flask and store sessions in Redis.",
    "We deploy with Jenkins and Terraform on Kubernetes.",
    "The backend is written in Ruby and the model in Julia.",
    "Our Cassandra cluster feeds Kafka and Grafana.",
    "We switched the build from Travis to Jenkins.",
    "Upgrade Zorblax v2.1 and install Quarkus.",
    "I use Celery with RabbitMQ, and Pandas for reports.",
    "We chose Fastify and Prisma for the API.",
    "We replaced Nagios with Prometheus and Grafana.",
    "He stopped Humira and began Skyrizi.",
    "Started on Eliquis and Lasix after the scan.",
    "She takes Xarelto, Jardiance and Tresiba.",
    "He is allergic to Bactroban.",
    "Continue Apixaban and Furosemide; hold Toujeo 10 units.",
    "Switched from Zoloft to Lexapro last month.",
    "She was prescribed Rinvoq for arthritis.",
    "Patient takes Vraylar at night.",
]
OPENERS = [
    "Ping <Anselm Dray> about the rota.",
    "Email <Marisol Quade> the agenda.",
    "Page <Tobias Wrenfield> if it fails.",
    "Ping <Okafor> when it is done.",
    "Cc <Ines Falk> on the reply.",
    "<Ping Wang> said it was late.",
    "<Ping Li> from accounts called.",
]
NAMESAKES = [
    "Waiting on <Travis> to fix the build.",
    "I gave <Julia> server access.",
    "We moved the server ticket from <Travis> to <Julia>.",
    "Pain team to check on <Okafor> today.",
    "The patient's son took <Okafor> for a scan.",
    "The nurse gave <Okafor> tablets.",
    "Mr <Django> is here.",
    "<Ruby> said the build is broken.",
    "<Django> said he would come.",
    "I asked <Julia> to fix the server.",
    "Assign the bug to <Jenkins>.",
    "<Cassandra> reviewed the database migration.",
    "<Hope> called about the lease.",
    "<Will> said no.",
    "Dr <Lasix> will see you.",
    "Gave Lasix and <Okafor> improved.",
    "<Ruby> and <Julia> went home.",
    "I moved the ticket from <Travis> to <Julia>.",
    "Thanks, <Allegra>",
]
EXAMPLES = [*LOWER_CASE, *CAPITALS, *FILES, *RARE_WORDS, *THINGS, *OPENERS, *NAMESAKES]
TEXTS = [re.sub("[<>]", "", example) for example in EXAMPLES]


def marked(text, spans):
    for start, end, _ in reversed(spans):
        text = f"{text[:start]}<{text[start:end]}>{text[end:]}"
    return text


@pytest.mark.parametrize(("example", "text"), list(zip(EXAMPLES, TEXTS, strict=True)), ids=range(len(TEXTS)))
def test_names_are_hidden_and_all_else_is_kept(english, example, text):
    assert marked(text, english(text)) == example


def test_the_redactor_hides_names_in_files_and_paths(english):
    texts = [re.sub("[<>]", "", example) for example in FILES]
    for example, (masked, _) in zip(FILES, Redactor(english=english).redact_many(texts), strict=True):
        assert not [
            word for name in re.findall("<(.*?)>", example) for word in re.split(r"[\W_]", name) if word in masked
        ]


def test_a_batch_gives_what_single_calls_give(english):
    passages = [*TEXTS[::3], "", "今天", TEXTS[0]]
    assert english.many(passages) == [english(passage) for passage in passages]


def test_the_real_model_gives_the_same_bits_in_any_batch(english):
    tagger = english.load()
    sentences = [tuple(text.split()) for text in TEXTS[::3]]
    together = tagger.many(sentences)
    assert all((tagger.many([sentence])[sentence] == together[sentence]).all() for sentence in sentences)


def test_a_log_is_read_once_and_plain_sentences_not_at_all(english, monkeypatch):
    tagger, seen = english.load(), []
    read = tagger._read
    monkeypatch.setattr(tagger, "_read", lambda windows: seen.extend(windows) or read(windows))
    log = [f"12:00:{n:02} INFO job a{n:07x} for Laura Whitcombe took {7 * n} ms" for n in range(60)]
    *found, plain = english.many([*log, "The report was late, and I said so."])
    assert [[line[start:end] for start, end, _ in spans] for line, spans in zip(log, found, strict=True)] == [
        ["Laura Whitcombe"]
    ] * 60
    assert (plain, len(seen)) == ([], 1)
