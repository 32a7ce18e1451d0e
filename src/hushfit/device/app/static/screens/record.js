// One record: its prediction, what was stored of it, and its outcome if that is still to come.

import { element } from "./elements.js";
import { Draft, field, form, written } from "./fields.js";
import { listed, moment, said, words } from "./language.js";
import { button, intro, notice } from "./parts.js";
import { noModel, predictionCards } from "./prediction.js";

export async function record(app, id) {
  const { device } = app;
  const find = async () => (await device.records()).find((each) => each.id === id);
  let stored = await find();
  if (!stored) return undefined;
  // Each prediction is logged, so it is made once, and not at each redraw.
  const prediction = device.consented ? await device.predict(id) : undefined;
  const columns = device.about.form;
  const outcomes = columns.filter((column) => column.outcome);
  const draft = new Draft();
  for (const { name } of outcomes) draft.values.set(name, String(stored.values[name] ?? ""));
  const saveOutcome = async (values) => {
    await device.setOutcome(id, values);
    stored = await find();
    app.redraw();
    app.announce(words.outcomeSaved);
  };
  return () => [
    intro(device.consented ? words.predictionTitle : words.recordTitle, moment(stored.time)),
    prediction === null && noModel(),
    prediction && predictionCards(columns, stored, prediction),
    storedCard(columns, stored),
    device.consented &&
      form(
        app,
        draft,
        saveOutcome,
        element(
          "div.card",
          {},
          element("div.intro", {}, element("h2", {}, words.realOutcome), element("p.small", {}, words.realOutcomeHint)),
          outcomes.map((column, index) => field(`outcome-${index}`, column, draft)),
          button("save-outcome", "tonal", words.saveOutcome),
        ),
      ),
    device.consented && button("another", "primary", words.addAnother, () => app.show("entry"), "add"),
  ];
}

function storedCard(columns, { values, masked }) {
  const labels = [...new Set(Object.values(masked).flat())];
  const row = (column) => {
    const text = written(column, values[column.name]);
    const isProse = column.kind === "text" && values[column.name];
    const value = isProse ? element("dd", { dir: "auto" }, marked(text, labels)) : element("dd", {}, text);
    return element(isProse ? "div.pair.prose" : "div.pair", {}, element("dt", {}, said(column.label)), value);
  };
  const names = labels.map((label) => words.details[label] ?? words.details.other);
  return element(
    "div.card",
    {},
    element("h2", {}, words.storedTitle),
    labels.length > 0 && notice("shield", words.masked(listed([...new Set(names)]))),
    element("dl.values", {}, columns.map(row)),
  );
}

/** Highlights the placeholders, such as [PHONE], in a masked text. */
const marked = (text, labels) =>
  text
    .split(/(\[\w+\])/)
    .map((piece) => (labels.some((label) => piece === `[${label}]`) ? element("mark", {}, piece) : piece));
