import pytest
from hypothesis import given
from hypothesis import strategies as st

from hushfit.redact.addresses import city_of, find_addresses
from hushfit.redact.spans import KEEP


def masked(text):
    """The text with each stretch of address characters as one #."""
    hidden = {at for span in find_addresses(text) if span.label != KEEP for at in range(span.start, span.end)}
    return "".join(c if at not in hidden else "" if at - 1 in hidden else "#" for at, c in enumerate(text))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Post it to 58 Quillon Road, Apt 2C, Yarrow Falls, OR 97401 today.", "Post it to #, Yarrow Falls, # today."),
        ("Try Flat 2, 14 Holly Close, Headingley, Leeds LS6 3AB, thanks", "Try #, #, Leeds #, thanks"),
        ("it's 45 oak avenue, springfield, il 62704", "it's #, springfield, #"),
        ("900 Fenwick Ave NW\nSuite 12\nBoston, MA 02110-1234\nThanks", "#\nBoston, #\nThanks"),
        ("Write to Lindenstraße 5, 10115 Berlin soon", "Write to #, # Berlin soon"),
        ("She is at 8 rue des Tilleuls, Lyon.", "She is at #, Lyon."),
        ("Use P.O. Box 771 instead", "Use # instead"),
        ("Use PSC 1204, Box 77\nAPO AE 09012 instead", "Use # instead"),
        ("He lives at 19 Brambleside now", "He lives at # now"),
        ("我家住在北京市朝阳区望湖路88号翠微家园5号楼1203，明天来", "我家住在北京市#，明天来"),
        ("送到上海浦东新区青禾路100弄5号302室谢谢", "送到上海#谢谢"),
        ("请寄到幸福小区3栋2单元501", "请寄到#"),
        ("我在南京路12号等你", "我在#等你"),
        ("地址：河南省周口市太康县马头镇李庄村", "地址：#周口市#"),
    ],
)
def test_an_address_is_generalised_to_its_city(text, expected):
    assert masked(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "It is a 5 minute drive down the road, on a 2 lane highway.",
        "Sent to 3 Teams at 10:30, for $40 a box.",
        "The IP address is 10.0.0.1 and the score was a tie 3 times.",
        "乘坐地铁2号线，5月3号出发，这条路3号线经过",
        "订单号12345已发货，市场部在3楼",
    ],
)
def test_ordinary_numbers_survive(text):
    assert find_addresses(text) == []


@pytest.mark.parametrize("rest", [", John will sign.", ", Alice Jones, CEO.", "\nAlice Jones, MD", ", Austin Reyes"])
def test_a_person_after_a_street_is_not_kept_as_its_city(rest):
    assert [span.label for span in find_addresses("Go to 12 Main Street" + rest)] == ["ADDRESS"]


@pytest.mark.parametrize(
    ("address", "city"),
    [
        ("7 Elm St, Yarrow Falls, OR 97401", "Yarrow Falls"),
        ("Yarrow Falls, OR 97401", "Yarrow Falls"),
        ("Rose Cottage, Leeds", "Leeds"),
        ("浙江省杭州市西湖区", "杭州市"),
        ("黑龙江省齐齐哈尔市龙沙区青禾路3号", "齐齐哈尔市"),
        ("12 London Road", None),
        ("南京路12号", None),
        ("", None),
    ],
)
def test_city_of(address, city):
    assert city_of(address) == city


PIECES = [
    "12 ",
    "Elm ",
    "St",
    ", ",
    "\n",
    "Apt 4",
    "Denver",
    " CO ",
    "80219",
    "Rue ",
    "杭州市",
    "西湖区",
    "青禾路",
    "3号",
    "在",
]


@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_spans_lie_inside_the_text(text):
    assert all(0 <= span.start < span.end <= len(text) for span in find_addresses(text))
