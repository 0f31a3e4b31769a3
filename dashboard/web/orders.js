// Pause, resume, advance, abort and rollback: each after a confirmation that takes a reason.

import { call, explain, path } from "./api.js";
import { byId, h, notify, show, typed } from "./dom.js";
import { candidacy, running } from "./format.js";

/** @import { Api } from "./api.js" */
/**
 * @typedef {object} Order
 * @property {string} verb
 * @property {Api["Action"]} action
 * @property {Api["TokenRole"][]} roles Spares a reader the dialog; the registry is what decides.
 * @property {(status: Api["Status"]) => unknown} fits
 * @property {string} effect
 * @property {boolean} [revokes]
 */

const DONE_MS = 10_000;
/** @type {Api["TokenRole"][]} */
const STEERING = ["admin", "publisher", "controller"];

/** @param {Api["Status"]} status */
const isPaused = (status) => status.rollout?.state === "PAUSED";

/** @type {Order[]} */
const ORDERS = [
  {
    verb: "Pause",
    action: "pause",
    roles: STEERING,
    fits: (status) => running(status) && !isPaused(status),
    effect: "The rollout stays at its weight, and its clock stops.",
  },
  {
    verb: "Resume",
    action: "resume",
    roles: STEERING,
    fits: isPaused,
    effect: "The rollout goes on from where it was paused.",
  },
  {
    verb: "Advance",
    action: "advance",
    roles: STEERING,
    fits: (status) => candidacy(status)?.stage != null && !isPaused(status),
    effect: "The present stage ends. The pointer still moves only on quorum.",
  },
  {
    verb: "Abort",
    action: "abort",
    roles: STEERING,
    fits: candidacy,
    effect: "The candidate loses its traffic and is revoked. The pointer stays.",
    revokes: true,
  },
  {
    verb: "Roll back",
    action: { rollback: {} },
    roles: ["admin", "publisher"],
    fits: (status) => status.active && !candidacy(status),
    effect: "The pointer returns to the retained predecessor, and this generation is revoked.",
    revokes: true,
  },
];

const dialog = typed("order", HTMLDialogElement);
const reason = typed("reason", HTMLInputElement);
const confirm = typed("order-confirm", HTMLButtonElement);
byId("order-cancel").onclick = () => dialog.close();
let doneTimer = 0;

/**
 * @param {Api["Status"]} status
 * @param {Api["TokenRole"]} role
 * @param {() => void} refresh
 */
export function offerOrders(status, role, refresh) {
  const allowed = ORDERS.filter((order) => order.roles.includes(role));
  // Every button keeps its place, so that no update slides another under the pointer.
  const buttons = allowed.map(({ verb, fits, revokes }) =>
    h(revokes ? "button.danger" : "button", { value: verb, disabled: !fits(status) }, verb),
  );
  show(byId("orders"), buttons.length > 0 ? buttons : h("span.muted", {}, "View only"));
  byId("orders").onclick = ({ target }) => {
    const order = allowed.find(
      ({ verb }) => target instanceof HTMLButtonElement && target.value === verb,
    );
    if (order) ask(order, status, refresh);
  };
}

/**
 * The order is bound to `status`, which is what its giver saw.
 * @param {Order} order
 * @param {Api["Status"]} status
 * @param {() => void} refresh
 */
function ask({ verb, action, effect, revokes }, status, refresh) {
  const generation = (candidacy(status) ?? status.active)?.generation;
  /** @type {Api["Order"]} */
  const order = {
    action,
    operation: crypto.getRandomValues(new BigUint64Array(2)).join("-"),
    expect_generation: generation,
    // An advance must not end a later stage; an order to stop is right in any.
    expect_revision: action === "advance" ? status.revision : null,
  };
  show(byId("order-title"), `${verb} generation ${generation} of ${status.config}`);
  show(byId("order-effect"), effect);
  show(confirm, verb);
  confirm.className = revokes ? "primary danger" : "primary";
  reason.value = "";
  notify("order-refusal");
  byId("order-form").onsubmit = (event) => {
    event.preventDefault();
    void give(status.config, { ...order, reason: reason.value.trim() }).then(refresh);
  };
  dialog.showModal();
}

/**
 * @param {string} config
 * @param {Api["Order"]} order
 */
async function give(config, order) {
  confirm.disabled = true;
  try {
    /** @type {Api["Done"]} */
    const done = await call(path`configs/${config}/orders`, order);
    dialog.close();
    notify("done", [done.message, ...done.warnings].join("; "));
    clearTimeout(doneTimer);
    doneTimer = setTimeout(() => notify("done"), DONE_MS);
  } catch (error) {
    notify("order-refusal", explain(error));
  } finally {
    confirm.disabled = false;
  }
}
