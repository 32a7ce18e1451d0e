// Asks for consent in the device's own words, which the bundle carries, so that nobody waits for Python to read them.

import { element } from "./elements.js";
import { form } from "./fields.js";
import { language, rememberLanguage, words } from "./language.js";
import { badge, button, heading, intro, notice, state } from "./parts.js";
import { tokenField, withToken } from "./token.js";

const PICTURES = ["person", "phone", "send", "eye", "shield", "undo"];

export function consent(app) {
  // Only Python can store consent. Whoever leaves this screen while it starts has taken their "I agree" back.
  const left = new Promise((resolve) => app.addEventListener("leave", () => resolve(true), { once: true }));
  let isStoring = false;
  const decline = () => isStoring || app.show("declined");
  const agree = async ({ token }) => {
    if (await Promise.race([left, app.device.ready.then(() => false)])) return;
    isStoring = true;
    await withToken(token, (found) => app.device.consent(found, language)).finally(() => (isStoring = false));
    rememberLanguage();
    app.forgetDrafts();
    app.hasTaskChanged = false;
    await app.show("entry");
  };
  return () => {
    const { title, sections } = app.device.about.consent[language];
    const draft = app.drafts.token;
    if (draft.errors.size) app.isInvited = false;
    const points = sections.map(({ heading, text }, index) =>
      element("section", {}, element("h2", {}, badge(PICTURES[index] ?? "check"), heading), element("p", {}, text)),
    );
    return [
      intro(words.consentTitle(title), words.consentLead),
      app.hasTaskChanged && notice("alert", words.taskChanged, "warning"),
      element("div.card.terms", {}, points),
      form(
        app,
        draft,
        agree,
        // As the form's first button, this keeps Enter in the field from counting as consent.
        element("button", { type: "submit", disabled: true, hidden: true }),
        app.isInvited ? notice("check", words.invited) : element("div.card", {}, tokenField(draft)),
        // The two answers look alike, so that neither is the easy one.
        element(
          "div.buttons",
          {},
          button("decline", "primary", words.decline, decline),
          button("agree", "primary", words.agree),
        ),
      ),
    ];
  };
}

export const declined = (app) => () =>
  state(
    badge("check"),
    heading(words.declinedTitle),
    app.hasPast ? words.declinedWithPast : words.declinedText,
    button("again", "", words.readAgain, () => app.show("consent")),
  );
