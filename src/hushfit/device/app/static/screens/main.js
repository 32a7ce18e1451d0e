// Starts the app, and keeps its screens in step with the device, the network and other tabs.

import { open, takeToken } from "../hushfit.js";
import { App } from "./app.js";
import { drawNetwork, drawProgress } from "./frame.js";
import { firstLanguage, language, otherLanguage, rememberLanguage, speak, words } from "./language.js";

const app = new App();

function takeInvitation() {
  const token = takeToken();
  if (token) {
    app.drafts.token.values.set("token", token);
    app.isInvited = true;
  }
  return token;
}

/** Someone who agreed without an invitation may follow one's link later. */
async function useInvitation(token) {
  if (!token || !app.device.consented || (await app.device.status()).enrolled) return;
  app.lastTry = await app.device.setToken(token).then(
    () => undefined,
    () => "bad_token",
  );
  if (app.name === "data") app.refresh();
}

function switchLanguage() {
  speak(otherLanguage());
  app.redraw();
  if (!app.device?.consented) return; // Before consent, not even this is stored.
  rememberLanguage();
  // The device words the exported log. A failure here will show at the next thing that matters.
  app.device.setLanguage(language).catch(() => {});
}

function showProgress(device) {
  let share = 0;
  const draw = () => drawProgress(share);
  device.addEventListener("progress", ({ detail }) => {
    if (share !== undefined) share = detail;
    draw();
  });
  const explainWait = () => {
    draw();
    if (document.getElementById("progress")) app.announce(words.starting);
  };
  const finish = () => {
    share = undefined;
    draw();
  };
  for (const event of ["click", "submit"]) addEventListener(event, explainWait);
  device.ready.then(finish, finish);
}

function follow(device) {
  const refreshLists = () => ["data", "log"].includes(app.name) && app.refresh();
  device.addEventListener("tookpart", ({ detail }) => {
    const isNews = detail.status !== app.lastTry || detail.status === "uploaded" || detail.model_updated;
    app.lastTry = detail.status;
    if (isNews) refreshLists();
  });
  device.addEventListener("failed", () => (app.lastTry = "failed"));
  device.addEventListener("change", async () => {
    // Another tab's erasure must clear this one's screen. A record that is still there needs no second prediction.
    const isKept = async () => (await device.records()).some(({ id }) => id === app.recordId);
    if (app.name === "entry" && device.consented) return; // A redraw would disturb typing.
    if (app.name !== "record" || !device.consented || !(await isKept())) app.refresh();
  });
  addEventListener("popstate", ({ state }) => state && app.show(state, undefined, { isStep: false }));
  addEventListener("hashchange", () => {
    useInvitation(takeInvitation());
    if (app.name === "consent") app.redraw();
  });
  for (const event of ["online", "offline"]) addEventListener(event, drawNetwork);
}

async function start() {
  const token = takeInvitation();
  const device = (app.device = await open());
  showProgress(device);
  follow(device);
  await app.show("entry");
  await device.ready;
  const status = await device.status();
  const hasPast = !status.consented && (status.changed || status.records > 0 || (await device.log()).length > 0);
  app.hasTaskChanged = status.changed;
  app.hasPast ||= hasPast || status.consented;
  if (hasPast) app.redraw();
  await useInvitation(token);
}

speak(firstLanguage());
document.getElementById("language").addEventListener("click", switchLanguage);
start().catch((error) => app.fail(error));
