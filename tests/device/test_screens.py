"""The phone app in Chromium, against real aggregators and the server of `device serve`.

Python takes seconds to start in a browser, so each test is one person's whole visit.
"""

import json
import re
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from hushfit.device import messages
from hushfit.device.aggregator.keys import Identity
from hushfit.device.client.device import Device
from hushfit.device.client.pace import ANSWER_SECONDS
from hushfit.device.queries import read_query, write_query
from hushfit.device.sealing import unseal
from hushfit.device.vdaf import BoundedSum

from support.aggregators import operator_home, running_task
from support.phone_app import serving
from support.phone_browser import check_usable, files_holding, kept_by, phone, spellings, wait_until
from support.phone_diary import MARKUP, diary_model, diary_task
from support.recording_proxy import recording_proxy

NUMBER = "628-555-0187"  # Not the one in the docstrings, which the browser keeps with the code.
PLANTED = (NUMBER, NUMBER.replace("-", ""))
WITNESS = "zebracoloured"  # A word of the record that masking leaves.
TYPED = {
    "sleep": "5.5",
    "job": "shifts",
    "night": "2027-01-02",
    "place": "hotel",
    "note": f"A {WITNESS} headache after coffee <b>again</b>, 头疼. Ring {NUMBER}",
}
ASKING = "Take part in “Sleep diary”?"
QUERY = write_query("profile", {"cuts": []})
# Chromium asks its maker for updates and accounts, whatever page is open.
CHROMIUMS_OWN = re.compile(r"([\w-]+\.)*(google|googleapis|gstatic|gvt1)\.com(:443)?")
TRY_TO_TAKE_PART = """async () => {
    const device = await (await import("./hushfit.js")).open();
    await device.takePart();
    device.close();
}"""


@pytest.fixture
def launch(chromium):
    with sync_playwright() as playwright:
        yield partial(playwright.chromium.launch_persistent_context, executable_path=chromium)


@pytest.fixture
def world(tmp_path, launch):
    with (
        running_task(tmp_path / "site", diary_task) as site,
        serving(site.task, poll_seconds=3600) as url,  # So only a tap makes an open app look for a round again.
        site.collector(uploads=1) as collector,
        recording_proxy(url, *(each.url for each in site.task.aggregators)) as proxy,
    ):
        query = read_query(QUERY, site.task.plain)
        profile = tmp_path / "profile"
        opened = partial(phone, launch, profile, proxy)
        yield SimpleNamespace(
            site=site, url=url, collector=collector, proxy=proxy, query=query, profile=profile, phone=opened
        )


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def arrives(page, heading):
    expect(page.locator("h1")).to_have_text(heading)
    check_usable(page)


def go(page, name, heading=None):
    button(page, name).tap()
    arrives(page, heading or name)


def exported(page, name="Export everything (JSON)"):
    with page.expect_download() as saving:
        button(page, name).tap()
    text = saving.value.path().read_text(encoding="utf-8")
    saving.value.delete()
    return text


def enter(page):
    page.get_by_label("Hours of sleep").fill(TYPED["sleep"])
    page.get_by_label("Shifts").tap()
    page.get_by_label("Which night?").fill(TYPED["night"])
    page.get_by_label("Where did you sleep?").select_option(TYPED["place"])
    page.get_by_label("How do you feel?").press_sequentially(TYPED["note"])


def let_session_be_saved(page, profile, canary):
    """Types into a careless page, and waits for that to reach the disk. Anything typed before has had its chance."""
    careless = page.context.new_page()
    careless.route("**/*", lambda route: route.fulfill(content_type="text/html", body="<textarea></textarea>"))
    careless.goto("http://careless.localhost/")
    careless.locator("textarea").press_sequentially(canary)
    page.bring_to_front()
    assert any("Session" in name for name in wait_until(page, lambda: files_holding(profile, canary)))
    careless.close()


def uploaded_vector(world, announcement):
    """What the two aggregators would read if they put their keys together."""
    task, vdaf = world.site.task, BoundedSum(announcement.width)
    shares = []
    for role, aggregator in enumerate(task.aggregators):
        (request,) = (each for each in world.proxy.sent_to(aggregator.url) if each.url.endswith(messages.UPLOAD))
        with operator_home(world.site.folder, role):
            identity = Identity.of(task)
        header, encoded, sealed = messages.UploadHeader.split(request.body)
        letter = unseal(identity.sealing_key, messages.letter_info(messages.UPLOAD, task.digest, role, encoded), sealed)
        report = [header.nonce], [header.public_share], [letter[messages.KEY_BYTES :]]
        shares.append(vdaf.verify_init(role, identity.verify_key, announcement.digest(task.digest), *report)[1][0])
    return vdaf.unshard(*shares) / vdaf.NORM


def check_prediction(page, expected):
    """The screen shows CPython's answer, and says of each reason whether it is for that answer or against it."""
    answer = expected["prediction"].capitalize()
    expect(page.locator(".figure")).to_have_text(answer)
    chances = sorted(expected["probabilities"].items(), key=lambda pair: -pair[1])
    expect(page.locator(".chances li")).to_have_text([f"{name.capitalize()} {share:.0%}" for name, share in chances])
    sides = ["For" if (each["effect"] > 0) == (answer == "Yes") else "Against" for each in expected["reasons"]]
    expect(page.locator(".effect")).to_have_text([f"{side} “{answer}”" for side in sides])


def test_a_visit_from_consent_to_erasure_leaves_no_trace(world, tmp_path):
    task, proxy, profile = world.site.task, world.proxy, world.profile
    world.collector.publish(0, diary_model(task, intercept=-2))
    reference = Device(task, tmp_path / "cpython")
    reference.consent()
    reference.take_part_now()
    record = reference.add_record(TYPED)
    expected = reference.predict(record["id"])
    assert record["values"]["note"] == TYPED["note"].replace(NUMBER, "[PHONE]")
    assert expected["prediction"] == "no"  # The negative class, for which the effects' signs are reversed.
    (token,) = world.site.tokens(1)

    with world.phone() as page:
        # Consent is asked without Python, and a failed download loses no invitation.
        with proxy.holding(".bin", then_drop=True):
            page.goto(f"{world.url}#token={token}")
            arrives(page, ASKING)
        arrives(page, "That didn't work")
        with proxy.holding(".bin"):
            go(page, "Try again", ASKING)
            go(page, "中文", "是否参与“睡眠日记”？")
            go(page, "English", ASKING)
            button(page, "I agree").tap()
            expect(page.locator("#progress")).to_contain_text("Getting ready")
            go(page, "No, thanks", "That's fine")  # It takes back a yes that is still waiting for Python.
            go(page, "Read it again", ASKING)
        assert page.url == world.url
        expect(page.locator(".terms p")).to_have_text([each["text"] for each in reference.consent_text()["sections"]])
        assert MARKUP in page.locator("main").inner_text()
        assert button(page, "No, thanks").bounding_box()["width"] == button(page, "I agree").bounding_box()["width"]
        page.evaluate(TRY_TO_TAKE_PART)
        assert kept_by(page) == []
        assert not any(proxy.sent_to(each.url) for each in task.aggregators)

        go(page, "I agree", "New record")
        go(page, "Log")
        expect(page.get_by_text("Received a newer model.")).to_be_visible()
        go(page, "New", "New record")
        enter(page)
        let_session_be_saved(page, profile, "first-canary")
        assert files_holding(profile, *PLANTED, WITNESS) == []
        go(page, "Save and predict", "Your prediction")
        check_prediction(page, expected)
        expect(page.locator(".prose dd")).to_have_text(record["values"]["note"])
        expect(page.locator("mark")).to_have_text("[PHONE]")
        expect(page.get_by_text("Masked before saving: phone number.")).to_be_visible()
        page.get_by_label("Yes", exact=True).tap()
        button(page, "Save the outcome").tap()
        expect(page.locator("#spoken")).to_have_text("The outcome is saved.")
        record = reference.set_outcome(record["id"], "yes")

        go(page, "My data")
        announcement = world.collector.open(0, QUERY, world.query.width)
        button(page, "Take part now").tap()
        expect(page.locator("main")).to_contain_text("Your part of this round has been sent.")
        assert any(ANSWER_SECONDS / 2 < each <= ANSWER_SECONDS for each in page.workers[-1].evaluate("waits"))
        world.collector.collect(0, QUERY, world.query.width)  # It closes only on a report that both have verified.
        (vector,) = world.query.contributions([[record["values"]]])
        assert np.abs(vector).max() > 0.1
        np.testing.assert_allclose(uploaded_vector(world, announcement), vector, atol=2 / BoundedSum.NORM)

        go(page, "Log")
        everything = json.loads(exported(page))
        log, budget = everything["log"], everything["budget"]
        assert [entry["kind"] for entry in log] == ["consent", "model", "prediction", "upload", "delivery"]
        expect(page.locator(".entries p")).to_have_text([entry["text"]["en"] for entry in reversed(log)])
        assert [each["values"] for each in everything["records"]] == [record["values"]]
        assert log[2]["probability"] == pytest.approx(expected["probabilities"]["no"], abs=1e-6)
        assert 0 < budget["spent_epsilon"] < task.epsilon
        assert len(exported(page, "Export the log (CSV)").splitlines()) == 1 + len(log)

        assert page.context.new_cdp_session(page).send("Page.getInstallabilityErrors")["installabilityErrors"] == []
        page.evaluate("navigator.serviceWorker.ready.then(() => {})")
        assert files_holding(profile, WITNESS) and files_holding(profile, *PLANTED) == []
    assert files_holding(profile, WITNESS) and files_holding(profile, *PLANTED) == []

    proxy.drops = lambda request: True
    with world.phone(offline=True) as page:
        page.goto(world.url)
        arrives(page, "New record")
        enter(page)  # Now the page comes from the service worker, which must keep it out of the session too.
        let_session_be_saved(page, profile, "second-canary")
        assert files_holding(profile, *PLANTED) == []
        go(page, "Save and predict", "Your prediction")
        check_prediction(page, expected)
        go(page, "My data")
        expect(page.locator(".record")).to_have_count(2)
        expect(page.locator("main")).to_contain_text("The servers couldn't be reached.")

        go(page, "Erase", "Erase my data")
        go(page, "Erase everything now", "Erased")
        assert files_holding(profile, *PLANTED, WITNESS) == []
        page.go_back()
        page.go_back()
        page.go_back()  # To where the prediction was.
        arrives(page, "My data")
        expect(page.get_by_text("There are no records on this phone.")).to_be_visible()
        go(page, "中文", "我的数据")
        page.reload()
        arrives(page, "新记录")
        go(page, "English", "New record")
        go(page, "My data")
        expect(page.get_by_text(f"{budget['spent_epsilon']:.3g} used, of a limit of 1")).to_be_visible()
        go(page, "Log")
        after = json.loads(exported(page))
        assert (after["records"], after["log"], after["budget"]) == ([], [], budget)
    assert files_holding(profile, *PLANTED, WITNESS) == []

    elsewhere = {request.server for request in proxy.requests} - proxy.servers
    assert [server for server in elsewhere if not CHROMIUMS_OWN.fullmatch(server)] == []
    secrets = [spelling for text in (*PLANTED, WITNESS, token) for spelling in spellings(text)]
    assert [each.url for each in proxy.requests if any(secret in each.whole for secret in secrets)] == []
    assert {request.method for request in proxy.sent_to(world.url)} == {"GET"}


def tab_to(page, target):
    """Presses Tab until `target` has the focus, which must then be marked and on the screen."""
    expect(target).to_be_attached()
    for _ in range(40):
        if target.evaluate("(each) => each === document.activeElement"):
            expect(target).to_be_in_viewport()
            expect(target).to_have_css("outline-style", "solid")
            return
        page.keyboard.press("Tab")
    pytest.fail(f"The keyboard doesn't reach {target}")


def press(page, name, heading=None):
    tab_to(page, button(page, name) if isinstance(name, str) else name)
    page.keyboard.press("Enter")
    if heading:
        arrives(page, heading)
        expect(page.locator("h1")).to_be_focused()


def retype(page, label, text):
    tab_to(page, page.get_by_label(label))
    page.keyboard.press("Control+A")
    page.keyboard.type(text)


def test_a_visit_by_keyboard_alone_in_chinese_with_large_text_on_a_small_phone(world):
    (token,) = world.site.tokens(1)
    with world.phone(width=320, locale="zh-CN", color_scheme="dark") as page:
        page.goto(world.url)
        page.evaluate("document.documentElement.style.fontSize = '200%'")
        arrives(page, "是否参与“睡眠日记”？")
        expect(page.locator("html")).to_have_attribute("lang", "zh-Hans")
        retype(page, "邀请码", token)
        page.keyboard.press("Enter")  # That isn't consent.
        retype(page, "邀请码", token[:-9])
        press(page, "我同意")
        expect(page.get_by_label("邀请码")).to_have_accessible_description(re.compile("这不是本应用的邀请码"))
        retype(page, "邀请码", " ")
        press(page, "我同意", "新记录")

        hours, night = page.get_by_label("睡眠时长"), page.get_by_label("哪一晚？")
        expect(hours).to_have_attribute("inputmode", "decimal")
        retype(page, "睡眠时长", "15")
        tab_to(page, page.get_by_label("不填"))
        page.keyboard.press("ArrowRight")
        tab_to(page, night)
        page.keyboard.type("11")  # Half a date.
        retype(page, "感觉如何？", "头疼，电话13812345678")
        press(page, "保存并预测")
        expect(hours).to_have_accessible_description("0 至 14 请输入 0 到 14 之间的值。")
        expect(hours).to_be_focused()
        expect(night).to_have_attribute("aria-invalid", "true")
        expect(page.locator("#spoken")).to_have_text("尚未保存，有 2 项需要修改。")
        check_usable(page)
        retype(page, "睡眠时长", "６")
        expect(hours).not_to_have_attribute("aria-invalid", "true")
        press(page, "English")  # What was typed outlives a change of language.
        expect(page.get_by_label("Hours of sleep")).to_have_value("６")
        press(page, "中文")
        press(page, "保存并预测", "您的预测")
        expect(page.get_by_role("heading", name="暂时还没有预测")).to_be_visible()
        expect(page.locator("dd")).to_have_text(["6", "办公室", "未填写", "未填写", "头疼，电话[PHONE]", "未填写"])

        world.collector.publish(0, diary_model(world.site.task, intercept=3))
        world.collector.open(0, QUERY, world.query.width)
        press(page, "我的数据", "我的数据")
        retype(page, "邀请码", f"{world.url}#token={token}")
        press(page, "使用此邀请码")
        expect(page.locator("#spoken")).to_have_text("本轮内容已发送。")
        expect(button(page, "立即参与")).to_be_focused()
        press(page, "立即参与")
        expect(page.locator("#spoken")).to_have_text("目前没有本机可参与的轮次，无需发送任何内容。")
        press(page, page.locator(".open"), "您的预测")
        expect(page.locator(".figure")).to_have_text("是")
        press(page, "再添加一条记录", "新记录")
        press(page, "保存并预测", "您的预测")
        press(page, "日志", "日志")
        with page.expect_download():
            press(page, "导出日志（CSV）")

        press(page, "我的数据", "我的数据")
        press(page, page.locator(".delete").first)
        expect(button(page, "保留")).to_be_focused()
        press(page, "删除")
        expect(page.get_by_role("heading", name="1 条记录")).to_be_focused()
        press(page, "撤回同意")
        expect(button(page, "重新参与")).to_be_visible()
        for aggregator in world.site.task.aggregators:
            assert world.proxy.sent_to(aggregator.url)[-1].url.endswith(messages.WITHDRAW)

        # Someone who has withdrawn can still reach what is left, and erasure clears another tab's screen too.
        other = page.context.new_page()
        other.goto(world.url)
        go(other, "我的数据")
        expect(other.locator(".record")).to_have_count(1)
        page.bring_to_front()
        press(page, "清除", "清除我的数据")
        press(page, "立即全部清除", "已清除")
        expect(other.locator(".record")).to_have_count(0)
