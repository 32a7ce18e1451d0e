// The form for a new record.

import { element } from "./elements.js";
import { Draft, field, form } from "./fields.js";
import { words } from "./language.js";
import { button, intro } from "./parts.js";

export function entry(app) {
  const columns = app.device.about.form;
  const fields = (isOutcome) =>
    columns.map((column, index) => column.outcome === isOutcome && field(`field-${index}`, column, app.drafts.record));
  const save = async (values) => {
    const record = await app.device.addRecord(values).catch((error) => {
      // With no field at fault, what the device refused is one record too many.
      if (error.kind === "input" && !Object.keys(error.fields ?? {}).length) error.kind = "full";
      throw error;
    });
    app.drafts.record = new Draft();
    // Python may have taken so long to start that the person has moved on.
    if (app.name === "entry") await app.show("record", record.id);
    app.announce(words.saved);
  };
  return () => [
    intro(words.entryTitle, words.entryLead),
    form(
      app,
      app.drafts.record,
      save,
      element("div.card.fields", {}, fields(false)),
      element(
        "div.card",
        {},
        element("div.intro", {}, element("h2", {}, words.outcomeTitle), element("p.small", {}, words.outcomeLead)),
        fields(true),
      ),
      button("save", "primary", words.save),
    ),
  ];
}
