// The field for an invitation, on the consent screen and wherever a device still lacks one.

import { field } from "./fields.js";
import { words, wordsOf } from "./language.js";

const inBoth = (key) => ({ en: wordsOf("en")[key], zh: wordsOf("zh")[key] });

export const tokenField = (draft, hint = words.tokenHint) =>
  field("token", { name: "token", kind: "token", label: inBoth("token") }, draft, hint);

/** Hands `use` what was pasted, which may be the whole link. A refusal becomes the field's error. */
export async function withToken(pasted, use) {
  try {
    return await use(pasted?.trim() || null);
  } catch (error) {
    if (error.kind === "input") error.fields = { token: inBoth("tokenFault") };
    throw error;
  }
}
