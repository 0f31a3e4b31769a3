// Wires the page: signs in, keeps reading, and hands each snapshot to the panels.

import { Refusal, explain, session } from "./api.js";
import { group } from "./details/group.js";
import { instance } from "./details/instance.js";
import { receipt } from "./details/receipt.js";
import { byId, h, notify, show, typed } from "./dom.js";
import { words } from "./format.js";
import { offerOrders } from "./orders.js";
import { blockers } from "./panels/blockers.js";
import { changes } from "./panels/changes.js";
import { fleet } from "./panels/fleet.js";
import { events, receipts } from "./panels/history.js";
import { quorum } from "./panels/quorum.js";
import { summary } from "./panels/summary.js";
import { timeline } from "./panels/timeline.js";
import { traffic } from "./panels/traffic.js";
import { fragment, here, link, settle } from "./place.js";
import { forget, read, readScope } from "./snapshot.js";
import { watch } from "./watch.js";
import { badge, detailTitle, muted } from "./widgets.js";

/** @import { Snapshot } from "./snapshot.js" */

/** Each fills the element of its name. */
const PANELS = { summary, timeline, fleet, traffic, changes, blockers, quorum, receipts, events };
const THEME = "quorate-theme";

const root = document.documentElement;
const drawer = typed("drawer", HTMLDialogElement);
const picker = typed("configs", HTMLSelectElement);
const wanted = typed("wanted", HTMLInputElement);
const pasted = typed("token", HTMLInputElement);
/**
 * What the board shows.
 * @type {{config: string, at: Date} | undefined}
 */
let drawn;

/** @param {string} [token] None signs out. */
function signIn(token) {
  if (token) session.start(token);
  else session.end();
  forget();
  root.dataset.session = token ? "in" : "out";
  byId("empty").hidden = true;
  clear();
}

function clear() {
  drawn = undefined;
  byId("board").hidden = true;
  document.querySelectorAll("dialog").forEach((dialog) => dialog.close());
}

/** Takes a token out of the address, so that it is not copied or bookmarked with it. */
function takeToken() {
  const { token, ...place } = here();
  if (token === undefined) return;
  settle(place);
  signIn(token);
}

/** @param {Snapshot} snapshot */
function detail(snapshot) {
  const { detail, place } = snapshot;
  if (detail instanceof Refusal) return [detailTitle("Not found"), muted(detail.message)];
  if (detail.instance) return instance(detail.instance);
  if (detail.receipt) return receipt(detail.receipt);
  return place.group || place.find ? group(snapshot) : undefined;
}

/** @param {Snapshot} snapshot */
function draw(snapshot) {
  for (const [id, panel] of Object.entries(PANELS)) show(byId(id), ...panel(snapshot));
  const { config, rollout } = snapshot.status;
  document.title = `${config}: ${words(rollout?.state ?? "unpublished")} · quorate`;
  const content = detail(snapshot);
  show(byId("detail"), ...(content ?? []));
  if (!content) drawer.close();
  else if (!drawer.open) drawer.showModal();
}

async function update() {
  const [token, address] = [session.token(), location.hash];
  const { grant, configs } = await readScope();
  const place = { config: configs.at(0), ...here() };
  // One config's board must not stand under another's name, whether or not that can be read.
  if (drawn?.config !== place.config) clear();
  const options = configs.map((name) => h("option", { selected: name === place.config }, name));
  show(picker, options);
  picker.value = place.config ?? "";
  show(byId("role"), grant.role);
  const snapshot = place.config ? await read(place.config, place) : undefined;
  // The token or the address changed meanwhile, and another round is already due.
  if (token !== session.token() || address !== location.hash) return;
  byId("board").hidden = !snapshot;
  byId("empty").hidden = Boolean(snapshot);
  if (!snapshot) return;
  if (!here().config) settle(place);
  draw(snapshot);
  offerOrders(snapshot.status, grant.role, refresh);
  drawn = { config: snapshot.status.config, at: new Date() };
}

async function round() {
  const token = session.token();
  if (!token) return true;
  let trouble;
  try {
    await update();
  } catch (error) {
    const isUnwelcome = error instanceof Refusal && error.status === 401;
    if (isUnwelcome && token === session.token()) signIn();
    trouble = explain(error);
    if (drawn) trouble += `. This is how things stood at ${drawn.at.toLocaleTimeString()}.`;
  }
  notify("trouble", trouble);
  root.classList.toggle("stale", Boolean(trouble));
  show(byId("pulse"), trouble ? badge("bad", "stale") : badge("good", "live"));
  return !trouble;
}

root.dataset.session = session.token() ? "in" : "out";
root.dataset.theme = localStorage.getItem(THEME) ?? "";
takeToken();
const refresh = watch(round);

addEventListener("hashchange", () => {
  takeToken();
  refresh();
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
  event.preventDefault();
  wanted.focus();
});
picker.onchange = () => (location.hash = fragment({ config: picker.value }));
drawer.onclose = () => {
  if (drawn) location.hash = link({});
};
byId("find").onsubmit = (event) => {
  event.preventDefault();
  location.hash = link({ find: wanted.value.trim() });
};
byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  signIn(pasted.value);
  pasted.value = "";
  refresh();
};
byId("sign-out").onclick = () => {
  session.end();
  // Leaves nothing in the page of what the token could see.
  location.reload();
};
byId("theme").onclick = () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = root.dataset.theme ? "" : { dark: "light", light: "dark" }[system];
  localStorage.setItem(THEME, root.dataset.theme);
};
