// The latest pointer moves, and the latest entries of the audit log.

import { h } from "../dom.js";
import { link } from "../place.js";
import { ago, badge, heading, muted, quoted } from "../widgets.js";

/** @import { Api } from "../api.js" */
/** @import { Child } from "../dom.js" */
/** @import { Snapshot } from "../snapshot.js" */

/** @type {Record<Api["ReceiptKind"], import("../widgets.js").Tone>} */
const TONES = { promotion: "good", rollback: "bad", confirmation: "warn" };

/** @param {Snapshot} snapshot */
export function receipts({ receipts }) {
  const rows = receipts.map((receipt) => {
    const { number, kind, from, to } = receipt;
    const move = h(
      "a",
      { href: link({ receipt: String(number) }) },
      `#${number}: ${from ?? "none"} → ${to}`,
    );
    return entry([move, " ", badge(TONES[kind], kind)], receipt);
  });
  return log("Receipts", rows, "The pointer has not moved yet.");
}

/** @param {Snapshot} snapshot */
export function events({ events }) {
  const rows = events.map((event) => {
    const href = link({ release: String(event.generation), file: undefined });
    const text = quoted(event.message);
    return entry(event.kind === "published" ? h("a", { href }, text) : text, event);
  });
  return log("Events", rows, "Nothing has happened yet.");
}

/**
 * @param {Child} what
 * @param {{at: string, by: string, reason?: string | null}} origin
 */
function entry(what, { at, by, reason }) {
  const why = reason && [": ", quoted(reason)];
  return h("li", {}, h("span", {}, what), h("span.muted", {}, ago(at)), muted(by, why));
}

/**
 * @param {string} title
 * @param {Node[]} rows
 * @param {string} none
 */
function log(title, rows, none) {
  return [heading(title), rows.length > 0 ? h("ol.log", {}, rows) : muted(none)];
}
