// Forms made from the task's columns. Values go to the device as they were typed, and it alone judges them.

import { element, icon, present } from "./elements.js";
import { day, number, said, words } from "./language.js";
import { attempt } from "./parts.js";

const MOST_CHIPS = 5;

// Browsers copy what is typed to disk (session restore, autofill) and to spelling services, unless told not to.
const UNREMEMBERED = {
  autocomplete: "off",
  autocorrect: "off",
  autocapitalize: "off",
  spellcheck: "false",
  writingsuggestions: "false",
  "data-gramm": "false",
};

export const categoryName = (column, value) =>
  Object.hasOwn(column.category_labels ?? {}, value) ? said(column.category_labels[value]) : value;

/** A stored value as people read it. */
export function written(column, value) {
  if (value === null || value === undefined) return words.notGiven;
  if (column.kind === "category") return categoryName(column, value);
  if (column.kind === "date") return day(value);
  return column.kind === "number" ? number(value) : value;
}

/** What is being typed, and what the device found wrong with it. It outlives a redraw, in memory only. */
export class Draft {
  values = new Map();
  errors = new Map();
}

/** A form that hands `save` the draft's values by column. Faults that the device finds appear beside their fields. */
export function form(app, draft, save, ...children) {
  const submit = (event) => {
    event.preventDefault();
    attempt(event.target.querySelector(".button[type=submit]"), async () => {
      try {
        await save(Object.fromEntries(draft.values));
      } catch (error) {
        if (!Object.keys(error.fields ?? {}).length) throw error;
        draft.errors = new Map(Object.entries(error.fields));
        app.redraw();
        document.querySelector(".field:has(.error) :is(.control, :checked)")?.focus();
        app.announce(words.toCorrect(draft.errors.size));
      }
    });
  };
  return element("form.stack", { autocomplete: "off", novalidate: true, submit }, children);
}

/** A column's label, hint, control and error. `id` is the page's own, since a column's name can be anything. */
export function field(id, column, draft, hint = hintFor(column)) {
  const error = draft.errors.get(column.name);
  const notes = [
    hint && element("p.small", { id: `${id}-hint` }, hint),
    error && element("p.error", { id: `${id}-error` }, icon("alert"), element("span", {}, said(error))),
  ];
  const described =
    present(notes)
      .map((note) => note.id)
      .join(" ") || undefined;
  const input = ({ target }) => {
    // A half-typed date reads as empty, and would be dropped without a word. The device refuses "?".
    const typed = target.validity.badInput ? "?" : target.value;
    if (typed === (draft.values.get(column.name) ?? "")) return;
    draft.values.set(column.name, typed);
    if (draft.errors.delete(column.name)) {
      notes[1]?.remove();
      target.removeAttribute("aria-invalid");
    }
  };
  const value = draft.values.get(column.name) ?? "";
  if (column.kind === "category" && column.categories.length <= MOST_CHIPS) {
    const legend = element("legend", {}, said(column.label));
    const attributes = { role: "radiogroup", "aria-describedby": described, input };
    return element("fieldset.field", attributes, legend, notes[0], chips(id, column, value), notes[1]);
  }
  const attributes = { id, ...UNREMEMBERED, "aria-describedby": described, "aria-invalid": error && "true", input };
  const made = control(column, attributes);
  // A new control can't show half a date, so it starts empty.
  if (column.kind === "date" && value === "?") draft.values.delete(column.name);
  else made.value = value;
  return element("div.field", {}, element("label", { for: id }, said(column.label)), notes[0], made, notes[1]);
}

const choices = (column, nothing) => [
  ["", nothing],
  ...column.categories.map((value) => [value, categoryName(column, value)]),
];

function chips(id, column, chosen) {
  const chip = ([value, name], index) => {
    const attributes = { type: "radio", id: `${id}-${index}`, name: id, value, autocomplete: "off" };
    return element("label", {}, element("input", { ...attributes, checked: value === chosen }), name);
  };
  return element("div.choices", {}, choices(column, column.outcome ? words.notYetKnown : words.skip).map(chip));
}

// There is no `maxlength`: it would cut a pasted text silently, perhaps in the middle of what should be masked.
function control(column, attributes) {
  switch (column.kind) {
    case "category": {
      const options = choices(column, words.choose).map(([value, name]) => element("option", { value }, name));
      return element("select.control", attributes, options);
    }
    case "text":
      return element("textarea.control", { ...attributes, dir: "auto" });
    case "date":
      // No `input` event tells of a date that was never whole.
      Object.assign(attributes, {
        keyup: attributes.input,
        min: column.min ?? undefined,
        max: column.max ?? undefined,
      });
      return element("input.control", { ...attributes, type: "date" });
    case "number":
      // A field of type "number" drops what it can't read. An iPhone's number pads have no minus sign.
      if (column.min !== null && column.min >= 0) attributes.inputmode = column.whole ? "numeric" : "decimal";
  }
  return element("input.control", { ...attributes, type: "text" });
}

function hintFor(column) {
  if (column.kind === "text") return words.textHint;
  if (column.min === null || column.max === null || column.kind === "category") return undefined;
  return words.range(written(column, column.min), written(column, column.max));
}
