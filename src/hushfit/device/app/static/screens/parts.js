// The pieces that several screens share.

import { element, icon, present } from "./elements.js";
import { words } from "./language.js";

// The ids of the buttons at work. A redraw replaces a button, and the new one mustn't start the same work again.
const busy = new Set();

/** A screen's heading, which takes the focus when the screen opens. */
export const heading = (text) => element("h1", { tabindex: -1 }, text);

export const intro = (title, lead) => element("div.intro", {}, heading(title), lead && element("p.quiet", {}, lead));

export const badge = (name, tone) => element(tone ? `span.badge.${tone}` : "span.badge", {}, icon(name));

/** A centred message, for an empty list, a wait or a failure. */
export const state = (picture, title, text, ...rest) =>
  element("div.state", {}, picture, title, text && element("p.quiet", {}, text), rest);

export const notice = (name, text, tone) =>
  element(tone ? `div.notice.${tone}` : "div.notice", {}, icon(name), element("p", {}, text));

export const point = (picture, title, text) =>
  element("li", {}, picture, element("div", {}, title, element("p.quiet", {}, text)));

/** A bar that only illustrates a figure written beside it. */
export function bar(share) {
  const filled = element("span");
  filled.style.setProperty("--share", Math.min(share, 1));
  return element("div.bar", { "aria-hidden": "true" }, filled);
}

export function reasonFor(error) {
  return words.failures[error.kind] ?? words.failures.internal;
}

/** Runs `action` unless `control` is still at it, and shows a failure beside the control. */
export async function attempt(control, action) {
  const { id } = control;
  const current = () => document.getElementById(id);
  if (busy.has(id)) return;
  busy.add(id);
  // Unlike `disabled`, this keeps the keyboard's focus where it is.
  control.ariaDisabled = "true";
  for (const stale of document.querySelectorAll("main [role=alert]")) stale.remove();
  try {
    await action();
  } catch (error) {
    const failure = notice("alert", reasonFor(error), "problem");
    failure.role = "alert";
    (current()?.closest(".buttons") ?? current() ?? document.querySelector("main").lastChild).before(failure);
    if (!error.kind) reportError(error);
  } finally {
    busy.delete(id);
    for (const each of [control, current()]) each?.removeAttribute("aria-disabled");
  }
}

/** Without an `action`, the button submits its form. Its `id` lets it keep the focus when the screen is redrawn. */
export function button(id, look, label, action, picture) {
  const click = action && ((event) => attempt(event.currentTarget, action));
  const attributes = { id, type: action ? "button" : "submit", "aria-disabled": busy.has(id) && "true", click };
  return element(look ? `button.button.${look}` : "button.button", attributes, picture && icon(picture), label);
}

/** A list that grows a page at a time, so that a long one opens as fast as a short one. */
export function pagedList(items, page, drawItem) {
  const list = element("ul.card.entries", { role: "list" });
  const grow = () => {
    const added = items.slice(list.children.length, list.children.length + page).map(drawItem);
    list.append(...present(added));
    more.hidden = list.children.length === items.length;
    return added[0];
  };
  const more = button("more", "", words.showMore, () => Object.assign(grow(), { tabIndex: -1 }).focus());
  grow();
  return [list, more];
}
