// Asks for consent in the device's own words, which the bundle carries, so that nobody waits for Python to read them.

import { element } from "./elements.js";
import { form } from "./fields.js";
import { language, words } from "./language.js";
import { badge, button, heading, notice, point, state } from "./parts.js";
import { tokenField, withToken } from "./token.js";

const PICTURES = ["chart", "phone", "send", "shield", "undo", "globe"];

export function consent(app) {
  const agree = async ({ token }) => {
    await withToken(token, (found) => app.device.consent(found, language));
    app.forgetDrafts();
    await app.show("entry");
  };
  return () => {
    const { title, sections } = app.device.about.consent[language];
    const draft = app.drafts.token;
    const isInvited = app.isInvited && !draft.errors.size;
    if (!isInvited) app.isInvited = false;
    const points = sections.map((section, index) =>
      point(badge(PICTURES[index] ?? "check"), element("h2", {}, section.heading), section.text),
    );
    return [
      element("div.intro", {}, heading(title), element("p.quiet", {}, words.consentLead)),
      element("ul.card.points", { role: "list" }, points),
      form(
        app,
        draft,
        agree,
        isInvited ? notice("check", words.invited) : element("div.card", {}, tokenField(draft)),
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
