// Moves between the screens.
//
// A screen is a function of the app that asks the device for what it needs, and returns a function that draws it. A
// change of language calls only the second.

import { consent, declined } from "./consent.js";
import { data } from "./data.js";
import { element, present } from "./elements.js";
import { entry } from "./entry.js";
import { erased, erasure } from "./erasure.js";
import { Draft } from "./fields.js";
import { drawFrame } from "./frame.js";
import { words } from "./language.js";
import { log } from "./log.js";
import { badge, button, heading, reasonFor, state } from "./parts.js";
import { record } from "./record.js";

const SCREENS = { consent, declined, entry, record, data, log, erasure, erased };
const TAB_OF = { consent: "entry", declined: "entry", record: "data", erased: "erasure" };
const UNNOTICED_WAIT = 200; // Milliseconds.

const waiting = () => state(element("span.badge", {}, element("span.spinner")), heading(words.starting));

const failure = (error, reload) => () =>
  state(
    badge("alert", "problem"),
    heading(words.failureTitle),
    reasonFor(error),
    error.kind !== "unsupported" && button("reload", "primary", words.tryAgain, reload),
  );

/** Its "leave" event tells a screen that another is opening. */
export class App extends EventTarget {
  device;
  /** Whether the link carried a token. */
  isInvited = false;
  /** Whether a device without consent still holds records or a log, which its owner must be able to reach. */
  hasPast = false;
  /** Whether consent was given to an earlier version of the task only. */
  hasTaskChanged = false;
  /** How the last try at taking part ended. */
  lastTry;
  drafts = { record: new Draft(), token: new Draft() };
  name;
  recordId;
  #draw = waiting;
  #turn = 0;
  #isArriving = false;

  /** Opens a screen, and moves the focus to its heading. */
  async show(name, recordId = this.recordId, { isStep = this.name !== undefined } = {}) {
    const before = this.name;
    this.name = this.#allowed(name);
    this.recordId = recordId;
    if (this.name !== before) this.dispatchEvent(new Event("leave"));
    // The browser writes its history to disk, so that holds only the screen's name.
    history[isStep && this.name !== before ? "pushState" : "replaceState"](this.name, "");
    // A page that has just opened is read from its top.
    this.#isArriving = before !== undefined;
    await this.refresh();
  }

  /** Asks the device again. The focus goes to `fallback` if what had it is gone. */
  async refresh(fallback) {
    if (this.#allowed(this.name) !== this.name) return this.show(this.name, undefined, { isStep: false });
    const turn = ++this.#turn;
    const isWanted = () => turn === this.#turn;
    const timer = setTimeout(() => isWanted() && this.#isArriving && this.#present(waiting), UNNOTICED_WAIT);
    try {
      const draw = await SCREENS[this.name](this, this.recordId);
      if (!isWanted()) return;
      // The record that the screen was to show has been deleted.
      if (!draw) return await this.show("data", null, { isStep: false });
      this.#present(draw, fallback);
      this.#isArriving = false;
    } catch (error) {
      if (isWanted()) this.fail(error);
    } finally {
      clearTimeout(timer);
    }
  }

  redraw(fallback) {
    const main = document.querySelector("main");
    const { activeElement: focused } = document;
    main.replaceChildren(...present([this.#draw()]));
    drawFrame(this, TAB_OF[this.name] ?? this.name);
    if (focused.isConnected) return;
    const heir = document.getElementById(focused.id) ?? document.getElementById(fallback) ?? main.querySelector("h1");
    heir.focus({ preventScroll: heir.id === focused.id });
  }

  fail(error) {
    this.#turn++;
    this.#isArriving = true;
    this.#present(failure(error, () => this.#reload()));
    if (!error.kind) reportError(error);
  }

  /** Tells a screen reader what has just happened. */
  announce(text) {
    const spoken = element("p", {}, text);
    document.getElementById("spoken").replaceChildren(spoken);
    setTimeout(() => spoken.remove(), 10_000);
  }

  forgetDrafts() {
    this.drafts = { record: new Draft(), token: new Draft() };
    this.isInvited = false;
    this.lastTry = undefined;
    this.hasPast = true;
  }

  #reload() {
    // The link's token was taken out of the address, and would be lost.
    const token = this.isInvited && this.drafts.token.values.get("token");
    if (token) history.replaceState(null, "", `#${new URLSearchParams({ token })}`);
    location.reload();
  }

  #allowed(name) {
    if (this.device.consented) return ["consent", "declined"].includes(name) ? "entry" : name;
    return name === "declined" || (this.hasPast && name !== "entry") ? name : "consent";
  }

  #present(draw, fallback) {
    this.#draw = draw;
    this.redraw(fallback);
    if (!this.#isArriving) return;
    scrollTo(0, 0);
    document.querySelector("h1").focus({ preventScroll: true });
  }
}
