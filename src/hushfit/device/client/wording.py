"""All that a device says to its owner, in English and Chinese. The consent text is made from the task alone."""

import collections
import math
from typing import Any

from hushfit.device.fields import LANGUAGES, Field, Words, in_every_language
from hushfit.device.task import Task
from hushfit.errors import InputError

# Each part is in English, and then in Chinese.
_HEADINGS = {
    "who": ("Who is asking, and why", "谁在请求，为了什么"),
    "stays": ("What stays on this device", "哪些内容留在本设备上"),
    "leaves": ("What leaves this device", "哪些内容会离开本设备"),
    "seen": ("What others see", "别人能看到什么"),
    "epsilon": ("Your privacy limit", "您的隐私上限"),
    "choices": ("Your choices", "您的选择"),
}
_CONSENT = {
    "who": (
        "{maker} asks you to help train a model that predicts “{target}”. Its purpose: {purpose}",
        "{maker}邀请您帮助训练一个预测“{target}”的模型。其目的：{purpose}",
    ),
    "stays": (
        "Your records stay here: {fields}. Predictions are made here too.",
        "您的记录只保存在本设备上：{fields}。预测也在本设备上完成。",
    ),
    "masked": (
        "Before text is saved, details such as phone numbers, email addresses and ID numbers are masked.",
        "文字在保存之前，其中的电话号码、电子邮箱和证件号码等信息会被遮盖。",
    ),
    "words": (
        "Masking can miss details, above all names. The model learns only whether your text has these words: {words}.",
        "遮盖可能有遗漏，尤其是人名。模型只学习您的文字中是否出现这些词：{words}。",
    ),
    "leaves": (
        "At most {rounds} times, this device works out a list of numbers from your records, and splits it into two "
        "shares that each look random. One goes to {leader} ({leader_url}), and the other to {helper} ({helper_url}). "
        "It sends them even if you have no records. Nothing is sent to anyone else.",
        "本设备最多 {rounds} 次根据您的记录算出一组数字，并把它拆成两份，每一份单独看都是随机的。"
        "一份发给{leader}（{leader_url}），另一份发给{helper}（{helper_url}）。"
        "即使您没有任何记录，也会照常发送。不会向其他任何人发送内容。",
    ),
    "seen": (
        "Those two see this device's internet address, a random ID, and when it connects. {maker} gave out your "
        "invitation, and may know whose ID it is. {maker} gets only noisy totals over everyone, and may publish the "
        "model.",
        "这两方能看到本设备的网络地址、一个随机编号以及连接的时间。您的邀请码由{maker}发放，它可能知道该编号属于谁。"
        "{maker}只会得到所有人加了噪声的总和，并可能公开模型。",
    ),
    "aggregators": (
        "Each of the two adds random noise, so you are protected as long as one of them is honest. "
        "If they worked together, they could read your numbers, and work out your records from them.",
        "两方各自加入随机噪声，因此只要其中一方诚实，您就受到保护。如果两方串通，他们就能读出您的数字，并据此推算出您的记录。",
    ),
    "local": (
        "This device adds random noise before anything leaves, so you are protected even if they all work together.",
        "本设备在发送之前就已加入随机噪声，因此即使各方全部串通，您也受到保护。",
    ),
    "epsilon": (
        "Your limit for this task is ε = {epsilon}, and smaller is more private. Whatever is learned from the uploads "
        "is at most {ratio} times as likely with your records as with any others, apart from a chance of 1 in "
        "{odds} (δ). This device keeps the count itself, and stops at the limit. The limit doesn't hide that you take "
        "part, or what is true of people in general. You also trust whoever gave you this app for its code.",
        "您在本任务中的上限是 ε = {epsilon}，数值越小越私密。无论从上传内容中得出什么结果，"
        "它在使用您的记录时出现的可能性，至多是换成任何其他记录时的 {ratio} 倍，例外的概率不超过 {odds} 分之一（δ）。"
        "本设备自行记账，达到上限即停止。这一上限不会隐藏您参与了本任务，也不会隐藏人群的普遍规律。"
        "此外，您需要信任向您提供本应用的一方所提供的代码。",
    ),
    "choices": (
        "Nothing is saved or sent until you agree. You can read a log of every prediction and upload, delete any "
        "record, erase them all, or withdraw at any time. What has been added to a total can't be taken back. "
        "After erasure, this device keeps your choice, its invitation, the model and the count of what it has spent.",
        "在您同意之前，不会保存或发送任何内容。您可以查看每一次预测和上传的日志，删除任意记录，全部清除，或随时撤回同意。"
        "已经计入总和的内容无法收回。清除之后，本设备只保留您的选择、邀请码、模型以及已用的隐私额度。",
    ),
}
_FAULTS = {
    "number": ("Enter a number, such as 7 or 7.5.", "请输入数字，例如 7 或 7.5。"),
    "separator": (
        "That has two readings. Write it like 1250 or 1.25.",
        "该数字有歧义，请写成 1250 或 1.25。",
    ),
    "whole": ("Enter a whole number.", "请输入整数。"),
    "range": ("Enter a value from {low} to {high}.", "请输入 {low} 到 {high} 之间的值。"),
    "date": ("Enter a date, such as 2024-01-31.", "请输入日期，例如 2024-01-31。"),
    "category": ("Choose one of the listed answers.", "请从列出的选项中选择。"),
    "text": ("Enter text.", "请输入文字。"),
    "swollen": (
        "This record has too much text once its details are masked. Shorten it.",
        "遮盖个人信息后，这条记录的文字过长，请缩短。",
    ),
    "long": ("Use at most {longest:,} characters.", "最多可输入 {longest:,} 个字符。"),
}
_LOG = {
    "consent": ("You agreed to take part.", "您已同意参与。"),
    "withdrawal": ("You withdrew your consent.", "您已撤回同意。"),
    "prediction": ("Predicted “{prediction}”, on this device.", "在本设备上作出预测：“{prediction}”。"),
    "upload": (
        "Round {round}: sealed one share for {leader} and one for {helper}, {bytes} bytes in all.",
        "第 {round} 轮：为{leader}和{helper}各加密了一份数据，共 {bytes} 字节。",
    ),
    "delivery": ("Round {round}: both shares arrived.", "第 {round} 轮：两份数据均已送达。"),
    "model": ("Received a newer model.", "收到了更新的模型。"),
    "signature": ("Ignored a message that the trainer hadn't signed.", "已忽略一条没有训练方签名的消息。"),
    "request": ("Refused a request that the task doesn't allow.", "已拒绝一个本任务不允许的请求。"),
    "bad_model": ("Ignored a model that doesn't fit the task.", "已忽略一个与本任务不符的模型。"),
    "budget": ("Refused a round that would pass your lifetime limit.", "已拒绝一轮会超出您总上限的上传。"),
    "token": ("An aggregator didn't accept the invitation.", "聚合方未接受邀请码。"),
    "undelivered": ("Round {round}: the upload wasn't accepted.", "第 {round} 轮：上传未被接受。"),
    "unknown": ("This entry can't be read.", "无法读取此条目。"),
}


def consent_text(task: Task, language: str = "en") -> dict[str, Any]:
    """The `title` and the `sections`, each with a `heading` and a `text`. All of it is plain text, never markup."""
    place = LANGUAGES.index(check_language(language))
    comma, space = (", ", " ") if language == "en" else ("、", "")
    words = dict.fromkeys(word for field in task.fields for word in field.words)
    leader, helper = task.aggregators
    facts = {
        "maker": task.maker,
        "purpose": in_every_language(task.purpose)[language],
        "target": next(field.label[language] for field in task.fields if field.name == task.target),
        "fields": comma.join(f"“{field.label[language]}”" for field in task.fields),
        "words": comma.join(words),
        "rounds": max(len(task.rounds_of(side)) for side in ("training", "held_out")),
        "leader": leader.name,
        "leader_url": leader.url,
        "helper": helper.name,
        "helper_url": helper.url,
        "epsilon": _number(task.epsilon),
        # Both are rounded so as to promise no more than holds.
        "ratio": _number(math.ceil(10 * math.exp(task.epsilon)) / 10),
        "odds": f"{math.floor(1 / task.delta + 1e-3):,}",
    }
    parts = {name: [name] for name in _HEADINGS}
    parts["seen"].append(task.noise)
    if words:
        parts["stays"] += ["masked", "words"]
    sections = [
        {"heading": _HEADINGS[name][place], "text": space.join(_CONSENT[each][place].format(**facts) for each in said)}
        for name, said in parts.items()
    ]
    return {"title": in_every_language(task.title)[language], "sections": sections}


def fault(code: str, field: Field, longest: int) -> dict[str, str]:
    low, high = (_number(each) if isinstance(each, float) else each for each in field.bounds or (None, None))
    return {"code": code, **_said(_FAULTS[code], {"low": low, "high": high, "longest": longest})}


def log_line(entry: dict[str, Any]) -> Words:
    facts = collections.defaultdict(lambda: "?", entry)
    if isinstance(entry.get("prediction"), float):
        facts["prediction"] = _number(float(f"{entry['prediction']:.4g}"))
    texts = _LOG.get(str(entry.get("reason", entry.get("kind"))), _LOG["unknown"])
    if not isinstance(label := entry.get("label"), dict):
        return _said(texts, facts)
    return {each: _said(texts, facts | {"prediction": label.get(each)})[each] for each in LANGUAGES}


def check_language(language: str) -> str:
    if language not in LANGUAGES:
        raise InputError('The language is "en" or "zh".')
    return language


def _said(texts: tuple[str, str], facts: dict[str, Any]) -> Words:
    return {language: text.format_map(facts) for language, text in zip(LANGUAGES, texts, strict=True)}


def _number(value: float) -> str:
    return f"{value:,.15g}"
