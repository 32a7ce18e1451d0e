// Asks for consent in the device's own words, which the bundle carries, so that nobody waits for Python to read them.

import { element } from "./elements.js";
import { form } from "./fields.js";
import { language, words } from "./language.js";
import { badge, button, heading, intro, notice, state } from "./parts.js";
import { tokenField, withToken } from "./token.js";

const PICTURES = ["person", "phone", "send", "eye", "shield", "undo"];

export function consent(app) {
  const agree = async ({ token }) => {
    await withToken(token, (found) => app.device.consent(found, language));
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
      intro(title, words.consentLead),
      app.hasTaskChanged && notice("alert", words.taskChanged, "warning"),
      element("div.card.terms", {}, points),
      form(
        app,
        draft,
        agree,
        app.isInvited ? notice("check", words.invited) : element("div.card", {}, tokenField(draft)),
        // The two answers look alike, so that neither is the easy one.
        element(
          "div.buttons",
          {},
          button("decline", "primary", words.decline, () => app.show("declined")),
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
