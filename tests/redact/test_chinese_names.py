"""Model-labelled cases with invented people. Brackets mark the people."""

import random
import re

import numpy as np
import pytest

from hushfit.redact import Redactor
from hushfit.redact.names import ChineseNames
from hushfit.redact.names.characters import DILATIONS, character_tagger

PEOPLE = """
[徐献花]，女，汉族，会计。
[王有才]：男，汉族，大专学历。
[任志成]，男，本科学历，现任技术员。
[方向]，男，1984年生，中共党员。
[高兴]（女，32岁）来院复查
[和平安] 男 45岁 已婚
被告人[万能]，男，初中文化，无业。
[常来发]，男，回族，个体经营者。
[文明]，女，硕士研究生学历。
[时光荣]先生：1966年出生，高级工程师。
[于是之]，男，汉族
[左思远]，汉族，1990年3月生
[高伟]和[马丽]明天去找[陈思远]开会
[诸葛青]和[上官婉清]都到了
我叫[方晓]，他是我同事[周子墨]
我叫[白雪]，想查一下订单
你好，我叫[向前进]。
我姓[金]，请问怎么退款
请通知[李]经理和[张总]
[周]医生说下周再来
尊敬的[黄美玲]女士，您的快递到了
户名：[高峰] 已核对
联系人：[钱多多]
紧急联系人[田甜]，关系：配偶
经办人：[何苗] 审核人：[江河]
参会人员：[赵一鸣]、[孙晓蕾]、[吴迪]、[郑好]、[冯小满]
[小王]说[老李]不来了
请把报告交给[马文博]，抄送[林夕]。
本报记者 [夏雨荷] 摄
[陳美玲]，女，臺北人
聯絡人：[黃志強]，請盡快回覆
[張家豪]與[劉嘉欣]昨天出席了會議
[歐陽麗華]老師說明天不上課
他的名字是[迈克尔·乔丹]
总统[佩德罗·桑切斯]表示，谈判仍在继续
[买买提·艾力]来复诊
[阿依努尔·吐尔逊]，女，维吾尔族
牧民[扎西顿珠]告诉记者
[斯琴格日乐]是我们班的同学
社长[山田健太郎]出席了会议
[王𬀩]，男，汉族
[高大全]，中共党员，本科学历
联系人[付强]13812345678
委员：[王海涛孙秀兰李国安陈思远赵明]（女）
[张 伟]，男，汉族
姓名：[李　娜]
""".strip().splitlines()

HARMLESS = """
他是大家心中的英雄。
高峰期黄金价格上涨
马上安排，方便的话周末来，金额不对，余额不足
请携带银行卡和身份证，申请人签字后转到这张卡
任务完成后向经理汇报，患者高血压
阿尔茨海默病、帕金森病，予阿莫西林、依那普利、陈皮
患者，男，45岁，主诉头痛三天
司机，男，40岁左右
性别：女，学历：本科
其中，男性占六成，女性占四成
成年，男，体型偏瘦
高中，男女比例接近
我叫了外卖，马上就到
我叫他过来一下
联系人不能为空
联系人：无
联系人：同上
这个方向明显不对，方案需要修改
明天有雷阵雨，青少年请注意安全
王者荣耀的新赛季开始了
白天温度高，夏天要防晒
顾客对维生素和保健品的需求增加
请于周五前提交，谢谢
這個問題已經處理完畢，謝謝您的耐心等候
程序报错了，需要查看日志
孙子和外孙女都上幼儿园了
牛肉、黄瓜、白菜和毛豆都涨价了
服用布洛芬后症状缓解
程序员，30岁，单身
童装，男，120码
No Han characters here.
""".strip().splitlines()


def marked(text, labels=("PERSON",)):
    spans = Redactor(english=lambda _: []).find(text)
    hidden = {at for span in spans if span.label in labels for at in range(span.start, span.end)}
    return "".join(f"[{c}]" if at in hidden else c for at, c in enumerate(text)).replace("][", "")


@pytest.mark.parametrize("expected", PEOPLE)
def test_people(expected):
    assert marked(re.sub(r"[\[\]]", "", expected)) == expected


@pytest.mark.parametrize("text", HARMLESS)
def test_ordinary_words_survive(text):
    assert marked(text, ("PERSON", "PLACE", "ORGANISATION")) == text


def test_places_and_organisations():
    text = "她从成都来，在北京青禾科技有限公司上班"
    assert marked(text, ["PLACE"]) == "她从[成都]来，在北京青禾科技有限公司上班"
    assert marked(text, ["ORGANISATION"]) == "她从成都来，在[北京青禾科技有限公司]上班"


def test_any_text_gives_spans_inside_it():
    pieces = ["王", "小明", "，男", "·", "\0", "\r\n", " ", "\ud800", "\uffff", "𠮷", "😀", "a1", "張", "我叫"]
    draw = random.Random(0)
    for _ in range(500):
        text = "".join(draw.choices(pieces, k=draw.randrange(12)))
        assert all(0 <= span.start < span.end <= len(text) for span in ChineseNames()(text))


@pytest.mark.parametrize("length", [1, 3, 40])
def test_the_layers_are_dilated_convolutions(length):
    torch = pytest.importorskip("torch")
    tagger = character_tagger()
    state = np.random.default_rng(0).normal(size=(length, tagger._kernels[0].shape[1])).astype(np.float32)
    for layer, step in enumerate(DILATIONS):
        kernel, bias = torch.tensor(tagger._kernels[layer]).permute(2, 1, 0), torch.tensor(tagger._biases[layer])
        expected = torch.nn.functional.conv1d(torch.tensor(state.T), kernel, bias, padding=step, dilation=step)
        np.testing.assert_allclose(tagger._convolve(layer, state), expected.T, atol=1e-4)
