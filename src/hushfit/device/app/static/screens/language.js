// The language of the screens, and how numbers and dates are written in it.

import en from "./words/en.js";
import zh from "./words/zh.js";

const WORDS = { en, zh };
const KEY = "hushfit-language";

/** "en" or "zh". It and `words` are live: importers see each change. */
export let language;
export let words;

export function speak(chosen) {
  language = chosen;
  words = WORDS[chosen];
  document.documentElement.lang = words.tag;
}

/** The person's own choice, or else the browser's. */
export function firstLanguage() {
  const wanted = [stored((storage) => storage.getItem(KEY)), ...browsersLanguages()];
  return wanted.find(isKnown) ?? "en";
}

/** Only for after consent. The device knows the language too, but can't tell it until Python has started. */
export function rememberLanguage() {
  const isBrowsers = language === (browsersLanguages().find(isKnown) ?? "en");
  stored((storage) => (isBrowsers ? storage.removeItem(KEY) : storage.setItem(KEY, language)));
}

const browsersLanguages = () => navigator.languages.map((tag) => tag.split("-")[0]);
const isKnown = (code) => Object.hasOwn(WORDS, code);

function stored(use) {
  try {
    return use(localStorage);
  } catch {
    return undefined; // Where storage is blocked, a choice holds for the visit.
  }
}

export const otherLanguage = () => (language === "en" ? "zh" : "en");
export const wordsOf = (code) => WORDS[code];

/** A text that the task gives in each language. */
export const said = (texts) => texts[language] ?? texts.en;

/** The browser's own variant of the language, such as en-GB, which decides the order of day and month. */
const locale = () => navigator.languages.find((tag) => tag.startsWith(language)) ?? words.tag;

export const number = (value, options = { maximumFractionDigits: 20, useGrouping: "min2" }) =>
  value.toLocaleString(locale(), options);

/** A model is never certain, so rounding mustn't make it look so. */
export function percent(share) {
  const written = number(Math.min(Math.max(share, 0.01), 0.99), { style: "percent" });
  return (share < 0.005 ? "<" : share >= 0.995 ? ">" : "") + written;
}

export const day = (iso) => new Date(iso).toLocaleDateString(locale(), { dateStyle: "medium", timeZone: "UTC" });
export const moment = (iso) =>
  iso ? new Date(iso).toLocaleString(locale(), { dateStyle: "medium", timeStyle: "short" }) : words.unknownTime;
export const listed = (items) => new Intl.ListFormat(locale()).format(items);
