// What surrounds every screen: the title, the language switch, the tabs, and news of the download and the network.

import { element, icon, present } from "./elements.js";
import { number, otherLanguage, said, words, wordsOf } from "./language.js";
import { notice } from "./parts.js";

const TABS = { entry: "add", data: "phone", log: "log", erasure: "erase" };
const byId = (id) => document.getElementById(id);

export function drawFrame(app, currentTab) {
  const title = app.device ? said(app.device.about.title) : "Hushfit";
  byId("title").textContent = title;
  // The browser's history keeps this, so it never holds anything of a record.
  document.title = present([document.querySelector("h1")?.textContent, title]).join(" · ");

  const other = wordsOf(otherLanguage());
  byId("language").replaceChildren(icon("globe"), element("span", { lang: other.tag }, other.name));
  byId("language").hidden = false;

  const tab = ([name, picture]) => {
    const attributes = { id: `tab-${name}`, type: "button", "aria-current": name === currentTab && "page" };
    const made = element("button", { ...attributes, click: () => app.show(name) }, icon(picture), words.tabs[name]);
    return element("li", {}, made);
  };
  const nav = document.querySelector("nav");
  nav.ariaLabel = words.screens;
  nav.replaceChildren(element("ul", {}, Object.entries(TABS).map(tab)));
  nav.hidden = !app.device?.consented && !app.hasPast;
  drawNetwork();
}

export function drawNetwork() {
  const offline = navigator.onLine ? "" : words.offline;
  // A live region that is redrawn is read out again.
  if (byId("notices").textContent !== offline) {
    byId("notices").replaceChildren(...present([offline && notice("offline", offline, "warning")]));
  }
}

/** Says how much of Python has come, beside the button that waits for it. Screen readers hear only `words.starting`. */
export function drawProgress(share) {
  const waiting = document.querySelector("main [aria-disabled]");
  const shown = byId("progress");
  if (share === undefined || !waiting) return shown?.remove();
  const figure = element("span", { "aria-hidden": "true" }, ` ${number(share, { style: "percent" })}`);
  const line = element("p.small.progress", { id: "progress" }, words.starting, share < 1 && figure);
  shown?.remove();
  (waiting.closest(".buttons") ?? waiting).after(line);
}
