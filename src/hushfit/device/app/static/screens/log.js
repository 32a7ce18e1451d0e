// The device's log, newest first, and its export.

import { element } from "./elements.js";
import { moment, said, words } from "./language.js";
import { badge, button, intro, pagedList, state } from "./parts.js";

const PICTURES = {
  consent: "person",
  withdrawal: "undo",
  prediction: "chart",
  upload: "send",
  delivery: "check",
  model: "export",
};
const TYPES = { csv: "text/csv", json: "application/json" };

export async function log(app) {
  const entries = (await app.device.log()).reverse();
  const exporter = (format) =>
    button(
      `export-${format}`,
      "tonal",
      words.exportAs[format],
      async () => {
        download(`hushfit-log.${format}`, new Blob([await app.device.export(format)], { type: TYPES[format] }));
        app.announce(words.exported);
      },
      "export",
    );
  return () => {
    const list = entries.length ? pagedList(entries, 20, item) : undefined;
    list?.[0].classList.add("points");
    return [
      intro(words.logTitle, words.logLead),
      list ?? element("div.card", {}, state(badge("log"), undefined, words.emptyLog)),
      element("h2", {}, words.exportTitle),
      element(
        "div.card",
        {},
        element("p", {}, words.exportText),
        element("div.stack", {}, Object.keys(TYPES).map(exporter)),
      ),
    ];
  };
}

function item({ kind, text, time }) {
  const picture = PICTURES[kind] ? badge(PICTURES[kind]) : badge("alert", "problem");
  const when = element("time.small", { datetime: time }, moment(time));
  return element("li", {}, picture, element("div", {}, element("p", {}, said(text)), when));
}

function download(name, content) {
  const address = URL.createObjectURL(content);
  element("a", { href: address, download: name }).click();
  // Safari reads the address some time after the click.
  setTimeout(() => URL.revokeObjectURL(address), 10_000);
}
