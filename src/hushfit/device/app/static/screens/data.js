// "My data": the records, the budget, and taking part.

import { element, icon } from "./elements.js";
import { written } from "./fields.js";
import { moment, number, words } from "./language.js";
import { badge, bar, button, intro, pagedList, state } from "./parts.js";
import { takingPart } from "./taking-part.js";

export async function data(app) {
  const [records, budget, status] = [await app.device.records(), await app.device.budget(), await app.device.status()];
  return () => [
    intro(words.dataTitle, words.dataLead),
    element("h2", { id: "records", tabindex: -1 }, words.records(records.length)),
    records.length ? pagedList([...records].reverse(), 5, (record) => row(app, record)) : noRecords(app),
    element("h2", {}, words.budgetTitle),
    budgetCard(budget),
    element("h2", { id: "taking-part", tabindex: -1 }, words.takingPartTitle),
    takingPart(app, status),
    element("a.small.footnote", { href: "licences.txt", target: "_blank" }, words.licences),
  ];
}

function noRecords(app) {
  const add = app.device.consented && button("first", "tonal", words.addFirst, () => app.show("entry"), "add");
  return element("div.card", {}, state(badge("phone"), undefined, words.noRecords, add));
}

function row(app, { id, time, values }) {
  const given = app.device.about.form.filter((column) => (values[column.name] ?? null) !== null);
  const value = (column) => written(column, values[column.name]);
  const outcomes = given.filter((column) => column.outcome);
  const open = element(
    "button.open",
    { id: `open-${id}`, type: "button", click: () => app.show("record", id) },
    element("b", {}, moment(time)),
    element(
      "span.small.summary",
      {},
      given
        .filter((column) => !column.outcome)
        .map(value)
        .join(" · "),
    ),
    outcomes.length
      ? element("span.tag", {}, words.outcomeIs(outcomes.map(value).join(" · ")))
      : element("span.tag.warning", {}, words.noOutcome),
  );
  const ask = () => {
    item.replaceChildren(question);
    question.querySelector("button").focus();
  };
  const keep = () => {
    item.replaceChildren(shown);
    bin.focus();
  };
  const remove = async () => {
    await app.device.deleteRecord(id);
    await app.refresh("records");
    app.announce(words.deleted);
  };
  const label = words.deleteOne(moment(time));
  const bin = element(
    "button.delete",
    { id: `bin-${id}`, type: "button", "aria-label": label, click: ask },
    icon("erase"),
  );
  const shown = element("div.record", {}, open, bin);
  const question = element(
    "div.stack",
    { role: "group", "aria-label": label },
    element("b", {}, words.deleteQuestion(moment(time))),
    element(
      "div.buttons",
      {},
      button(`keep-${id}`, "", words.keep, keep),
      button(`delete-${id}`, "danger", words.delete, remove),
    ),
  );
  const item = element("li", {}, shown);
  return item;
}

function budgetCard(budget) {
  const epsilon = (value) => number(value, { maximumSignificantDigits: 3 });
  const share = budget.spent_epsilon / budget.epsilon;
  return element(
    "div.card",
    {},
    element(
      "div",
      {},
      element("b", {}, words.spent(epsilon(budget.spent_epsilon), epsilon(budget.epsilon))),
      bar(share),
    ),
    element("p", {}, words.rounds(budget.rounds_done, budget.rounds_total)),
    element("p.small", {}, words.budgetMeaning),
    element("p.small", {}, words.lifetime(epsilon(budget.lifetime_spent_epsilon), epsilon(budget.lifetime_epsilon))),
  );
}
