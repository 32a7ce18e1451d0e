"""Parts of the phone app's screens that need no Python in the browser."""

import json
import re

import pytest
from playwright.sync_api import expect

from hushfit.device.client import records
from hushfit.device.client.device import Device
from hushfit.device.client.form import form
from hushfit.device.prediction import Predictor
from hushfit.device.tables import records_of
from hushfit.errors import InputError
from hushfit.redact.redactor import LABELS

from support.devices import make_task
from support.phone_app import serving, site_for
from support.phone_browser import check_usable
from support.phone_diary import diary_task
from support.phone_records import TASKS, cells, model_for
from support.scripted_aggregators import Scripted

LONG = "<i>Llanfairpwllgwyngyllgogerychwyrndrobwllllantysiliogogogoch</i>, and many words after it " * 3
# Draws a screen from answers that CPython worked out.
DRAW = """async ([name, form, answers]) => {
    const { App } = await import("./screens/app.js");
    const app = (self.app = new App());
    app.device = { about: { title: { en: "Diary" }, form }, consented: true };
    for (const [method, answer] of Object.entries(answers)) app.device[method] = async () => answer;
    await app.show(name, "1");
}"""
TIME = "2027-01-02T03:04:05+00:00"


@pytest.fixture(scope="module")
def page(browser):
    with serving(diary_task()) as url:
        page = browser.new_page(viewport={"width": 320, "height": 640}, locale="en-GB")
        page.route("**/*.bin", lambda route: route.abort())
        page.goto(url)
        page.get_by_role("button", name="Try again").wait_for()
        yield page
        page.close()


def words_in(page, language):
    return page.evaluate(
        "async (name) => JSON.parse(JSON.stringify((await import(name)).default, (_, each) => each.call ? '' : each))",
        f"./screens/words/{language}.js",
    )


def shape_of(words):
    return {key: shape_of(each) for key, each in words.items()} if isinstance(words, dict) else type(words)


def test_both_languages_have_words_for_all_that_the_device_can_say(page):
    english = words_in(page, "en")
    assert shape_of(words_in(page, "zh")) == shape_of(english)
    assert english["details"].keys() >= set(LABELS)
    statuses = re.findall(r'"(\w+)"', Device.take_part.__doc__.partition('"status":')[2])
    # A browser tells no page why a connection failed, so only the native transport can say "untrusted".
    assert set(statuses) - english["tries"].keys() == {"no_consent", "untrusted"}


@pytest.mark.parametrize("kind", TASKS)
def test_each_kind_of_task_fits_a_small_phone_with_long_labels(page, kind):
    model = model_for(kind)
    task = make_task(schema=json.loads(model.schema.to_json()), labels={})
    columns = [column | {"label": {"en": LONG}} for column in form(task)]
    values = records_of(cells(), model.schema)[0]
    record = {"id": "1", "time": TIME, "values": values, "masked": {}}
    prediction = Predictor(model).predict(values)
    for screen in ("entry", "record"):
        page.evaluate(DRAW, [screen, columns, {"records": [record], "predict": prediction}])
        check_usable(page)
        assert LONG.strip() in page.locator("main").inner_text()
    shown = page.locator(".figure").inner_text()
    if prediction["probabilities"]:
        assert shown.lower() == prediction["prediction"].lower()
    else:
        assert float(shown) == pytest.approx(prediction["prediction"], rel=0.005)
    expect(page.locator(".reasons li")).to_have_count(3)
    expect(page.locator("form .field")).to_have_count(sum(column["outcome"] for column in columns))


def test_a_long_log_opens_a_page_at_a_time(page):
    log = [{"kind": "upload", "time": TIME, "text": {"en": f"Entry {number}"}} for number in range(30)]
    page.evaluate(DRAW, ["log", [], {"log": log}])
    expect(page.locator(".entries li")).to_have_count(20)
    page.get_by_role("button", name="Show more").click()
    expect(page.locator(".entries p")).to_have_text([entry["text"]["en"] for entry in reversed(log)])
    expect(page.locator(".entries li").nth(20)).to_be_focused()
    expect(page.get_by_role("button", name="Show more")).to_be_hidden()


def test_a_record_too_many_is_explained_and_what_was_typed_stays(page, monkeypatch):
    monkeypatch.setattr(records, "MOST_RECORDS", 0)
    with pytest.raises(InputError) as refusal:
        Scripted().device().add_record({})
    assert not hasattr(refusal.value, "fields")  # By this the screen tells it from a faulty value.
    page.evaluate(DRAW, ["entry", form(diary_task()), {}])
    page.evaluate("""() => { app.device.addRecord = () => Promise.reject({ kind: "input", fields: {} }) }""")
    page.get_by_label("How do you feel?").fill("A long note")
    page.get_by_role("button", name="Save and predict").click()
    expect(page.get_by_role("alert")).to_have_text(words_in(page, "en")["failures"]["full"])
    expect(page.get_by_label("How do you feel?")).to_have_value("A long note")


def test_the_installed_app_has_the_task_s_name():
    manifest = json.loads(site_for(diary_task()).files["manifest.webmanifest"])
    assert manifest["name"] == "Sleep diary"
