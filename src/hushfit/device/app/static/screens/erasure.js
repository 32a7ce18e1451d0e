// Erasure. The screen says what will happen beforehand, so that one tap does it and no question follows.

import { element } from "./elements.js";
import { words } from "./language.js";
import { badge, button, heading, intro, point, state } from "./parts.js";

export function erasure(app) {
  const erase = async () => {
    await app.device.erase();
    app.forgetDrafts();
    await app.show("erased");
  };
  const part = (picture, [title, text]) => point(picture, element("h2", {}, title), text);
  return () => [
    intro(words.eraseTitle, words.eraseLead),
    element(
      "ul.card.points",
      { role: "list" },
      part(badge("erase", "problem"), words.eraseGoes),
      part(badge("shield"), words.eraseStays),
      part(badge("send"), words.eraseSent),
    ),
    button("erase", "danger", words.erase, erase, "erase"),
  ];
}

export const erased = (app) => () =>
  state(
    badge("check"),
    heading(words.erasedTitle),
    app.device.consented ? words.erasedButConsenting : words.erasedText,
    button("to-data", "", words.toData, () => app.show("data")),
  );
