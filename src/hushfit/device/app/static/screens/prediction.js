// A prediction and its reasons, or why there is none.

import { element, icon } from "./elements.js";
import { categoryName, written } from "./fields.js";
import { number, percent, said, words } from "./language.js";
import { badge, bar, state } from "./parts.js";

const MOST_CLASSES = 4;

// A task that asks after one of several categories calls the rest "other".
const className = (target, name) =>
  name === "other" && !target.categories?.includes(name) ? words.otherClass : categoryName(target, name);

export function noModel() {
  return element("div.card", {}, state(badge("clock"), element("h2", {}, words.noModelTitle), words.noModelText));
}

export function predictionCards(columns, record, prediction) {
  const target = columns.find((column) => column.name === prediction.target);
  return [answer(target, prediction), reasons(columns, target, record, prediction)];
}

function answer(target, { kind, prediction, probabilities }) {
  const likeliest = Object.entries(probabilities ?? {}).sort(([, one], [, other]) => other - one);
  const chance = ([name, share]) =>
    element(
      "li",
      {},
      element("div.pair", {}, element("span", {}, className(target, name)), " ", element("b", {}, percent(share))),
      bar(share),
    );
  const figure = probabilities ? className(target, prediction) : number(prediction, { maximumSignificantDigits: 3 });
  return element(
    "div.card.answer",
    {},
    element("h2", {}, kind === "survival" ? words.risk(said(target.label)) : said(target.label)),
    element("p.figure", {}, figure),
    probabilities &&
      element("ul.chances", { "aria-label": words.chances }, likeliest.slice(0, MOST_CLASSES).map(chance)),
  );
}

function reasons(columns, target, record, { kind, prediction, probabilities, score, reasons: all }) {
  // With two classes the effects are on the positive one's score, whichever was predicted.
  const isReversed = kind === "binary" && score <= 0;
  const given = all.filter((reason) => reason.effect);
  const largest = Math.max(...given.map((reason) => Math.abs(reason.effect)));
  const item = ({ column: name, word, value, effect }) => {
    const column = columns.find((each) => each.name === name);
    const raises = effect > 0 !== isReversed;
    const cause = word ? words.mention(word, value === "yes") : written(column, record.values[name]);
    const direction = probabilities ? words.towards(className(target, prediction), raises) : words.moves(raises);
    return element(
      raises ? "li" : "li.lowers",
      {},
      element("p.small", {}, said(column.label)),
      element(
        "div.pair",
        {},
        element("b", {}, cause),
        element("p.effect", {}, icon(raises ? "up" : "down"), direction),
      ),
      bar(Math.abs(effect) / largest),
    );
  };
  return element(
    "div.card",
    {},
    element("h2", {}, words.reasonsTitle),
    given.length ? element("ol.reasons", { role: "list" }, given.map(item)) : element("p", {}, words.noReasons),
    element("p.small", {}, words.caution),
  );
}
