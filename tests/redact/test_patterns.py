"""Model-labelled cases with invented details. «» marks what must be hidden, and everything else must stay."""

import random
import re

import phonenumbers
import pytest

from hushfit.redact import Redactor

REDACTOR = Redactor(names=False)
HIDDEN = {
    "PHONE": [
        "Tel «4155550142»/«4155550143»",
        "电话«80004726» «80004727»",
        "homePhoneNumber=«4155550142»",
        "call sales: «4155550142»",
        "打«139-0047-1826»或«15000628394»",
        "«13900471826» «15000628394»",
        "order 12345 «13900471826» 100元",
        "«13900471826»万先生",
        "call «415-555-0142» 24 hours a day",
        "?m=«13900471826»%20x",
        "张三-«13900471826»-1",
        "1.«13900471826»",
        "tel«13900471826»ok",
        "«１３９\u200b００４７－１８２６»",
        "«一三九 零零四七 一八二六»是我的",
        "«139零零四七1826»",
        "«幺三九00471826»",
        "«1 3 9 0 0 4 7 1 8 2 6»",
        "«139.0047.1826»",
        "«①③⑨⓪⓪④⑦①⑧②⑥»",
        "«(+86) 139 0047 1826»",
        "«008613900471826»",
        "«010-62001234»",
        "«057180004726»",
        "电话«80004726»、«80004727»",
        "手机«13900471826»人在外地",
        "«13900471826»个人号",
        "«(415) 555-0142 x12» is mine",
        "see «415.555.0142».",
        "«+44 20 7946 0958» 2024 times",
        "«+46 (0)8 928 571 38» fax",
        "«020 7946 0958»",
        "«030/1234567»",
        "Phone:\n«467 3395»\n",
        "«416 60 039» office",
        "About your order, ring «4155550142».",
        '{"phone_number":"«4155550142»"}',
        "7,2024-03-02,«13900471826»,12.5",
        "2024-03-02 10:15:00 «13900471826» ok",
        "2024-03-02 «13900471826»",
        "联系人编号A，«13900471826»",
        "https://example.com/u/«13900471826»/2",
    ],
    "RESIDENT_ID": [
        "«330106 19880923 4714»",
        "id«51010719920514208X»ok",
        "«５１０１０７１９９２０５１４２０８Ｘ»",
        "身份证«330106198809234715»",
        "«420106730816254»",
        "身份证编号«330106198809234715»",
    ],
    "CARD": [
        "«4111-1111-1111-1111» 12/27",
        "«4111 1111 1111 1111» 123",
        "«3782 822463 10005»",
        "my card number is «4111 1111 1111 1112».",
        "卡号«6217000098765012340»",
        "x«5555555555554444»y",
    ],
    "EMAIL": [
        "?to=«ann%40example.org»&x=1",
        "<«o'neil+x@mail.example.co.uk»>.",
        "发到«13900471826@example.com»吧",
        "«josé@example.org»",
        "«ann [at] example [dot] org»",
        "'«ann@example.org»'",
        "«ANN@EXAMPLE.ORG»",
        "«ann@example.xn--p1ai»",
    ],
    "IBAN": ["pay «DE89 3704 0044 0532 0130 00» now", "«gb82west12345698765432»", "IBAN «DE00370400440532013000»"],
    "SSN": [
        "SSN «460899847», and his is «460899848». Then 460899849",
        "«460-89-9847»",
        "SSN «460899847»",
        "social security number is «460 89 9847»",
    ],
    "IP_ADDRESS": [
        "from «203.0.113.9»:8080.",
        "地址«198.51.100.23»登录",
        "[«2001:db8::1»]:443",
        "ip:«2001:0db8:0000:0000:0000:ff00:0042:8329»",
        "«::ffff:203.0.113.9»",
        "source:«fe80::1ff:fe23:4567:890a».",
    ],
    "PASSPORT": ["Passport no. «X1234567» expires", "护照号码是«E12345678»。"],
    "DRIVING_LICENCE": ["my driver's license number is «F162823540116»"],
    "ACCOUNT": ['{"account_no":"«50318265»"}', "sort code «30-41-72», account «50318265»"],
    "ID_NUMBER": ["it is «JK 20 47 51 B»", "memberId=«XJH123456»", "policy no. «77213345»", "身份证后四位«2019»"],
    "PLATE": ["挪一下«粤B·D12345»吧", "licence plate is «7ABC123».", "Plate «LK19 XYZ» left"],
    "ADDRESS": ["near «EC2V 7HN» today", "postcode: «m11ae»"],
    "SECRET": [
        "password: «swordfish»",
        '{"password": "«a b»"}',
        "pwd=«abcd»",
        "CVV «318», PIN is «0042»",
        "验证码«482913»",
    ],
    "MEDICAL_RECORD": ["patientId=«7734021»", "has «2AC4-DE5-FG73»", "MRN: «00482913»", "住院号«2024001873»"],
    "BIRTH_DATE": [
        "出生年月：«1979.11»",
        "born «May 1980»",
        "born on «March 3, 1980» in",
        "DOB: «03/04/1980»",
        "«1988年9月23日»出生",
        "born «3 May 1980»",
    ],
    "PROFILE": [
        "vx：«lanhe»",
        '{"QQ":"«87654321»"}',
        "see «https://www.linkedin.com/in/odile-stanwick».",
        "微信号：«lan_he»",
    ],
}
KEPT = [
    "Phone shipments were 2250000",
    "手机产量22345678台，电话回访日期20240315",
    "the account has 250000 and 1 password is wrong",
    "M2 8GB, pin 13, plate 96, shipping 4500",
    "Order 4111111111111111 shipped",
    "商品编号13900471826，订单编号13900471826",
    "订单号：13900471826",
    "ts=1761204588 and 1761204588335000",
    "It cost $13900471826, or 13900471826 dollars",
    "pi is 3.14159265358979, e is 2.718281828459045",
    "Call me on 2024-03-02 or call on 02.03.2024",
    "version 1.20.3.4, v10.2.3.1 and 1.2.3.4.5",
    "127.0.0.1 and 0.0.0.0 and 300.1.2.3",
    "std::vector, a::b, x[1::2], x[1000::2], 12:30:45 and 00:1a:2b:3c:4d:5e",
    "550e8400-e29b-41d4-a716-446655440000",
    "commit 9fa3c13900471826be47d1a0c2b7e5f6a8d90b1c",
    "ISBN 978-0-306-40615-7",
    "330106198809234715 and 4111111111111112",
    "logo@2x.png, react@18.2.0 and @someone",
    "事故发生于1921年8月7日",
    "一九八八年，三三两两，七七八八",
    "passport issued in 2019, meeting on March 3, 1980",
    "The population grew by +1234567.89 or 1,390,047,182",
    "05-03-2024 10 items",
    "scores 100 200 3000",
]


@pytest.mark.parametrize(("label", "case"), [(label, case) for label, cases in HIDDEN.items() for case in cases])
def test_details_are_hidden_and_nothing_else(label, case):
    assert REDACTOR.redact(re.sub("[«»]", "", case)).text == re.sub("«.*?»", f"[{label}]", case)


@pytest.mark.parametrize("text", KEPT)
def test_other_figures_stay(text):
    assert REDACTOR.redact(text).text == text


@pytest.mark.parametrize("style", [phonenumbers.PhoneNumberFormat.E164, phonenumbers.PhoneNumberFormat.INTERNATIONAL])
def test_every_country_s_example_mobile_is_hidden(style):
    for region in sorted(phonenumbers.SUPPORTED_REGIONS):
        if number := phonenumbers.example_number_for_type(region, phonenumbers.PhoneNumberType.MOBILE):
            assert REDACTOR.redact(f"Try {phonenumbers.format_number(number, style)}.").text == "Try [PHONE].", region


def test_only_the_right_check_character_makes_a_resident_id():
    rng, weights = random.Random(0), [7, 9, 10, 5, 8, 4, 2, 1, 6, 3, 7, 9, 10, 5, 8, 4, 2]
    for _ in range(30):
        body = f"110105{rng.randint(1940, 2020)}0{rng.randint(1, 9)}{rng.randint(10, 28)}{rng.randrange(1000):03}"
        right = "10X98765432"[sum(int(digit) * weight for digit, weight in zip(body, weights, strict=True)) % 11]
        assert [last for last in "0123456789X" if REDACTOR.find(body + last)] == [right]
