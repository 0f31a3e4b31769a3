// Why the rollout waits, who is concerned, and the command that would clear it.

import { h } from "../dom.js";
import { count, exits, number, running, words } from "../format.js";
import { link } from "../place.js";
import { heading, muted, quoted } from "../widgets.js";

/** @import { Api } from "../api.js" */
/** @import { Snapshot } from "../snapshot.js" */

/**
 * These are part of a healthy rollout, or its end.
 * @type {Partial<Record<Api["BlockerCode"], import("../widgets.js").Tone>>}
 */
const TONES = {
  baking: "plain",
  converting: "plain",
  manual_stage: "plain",
  breached: "bad",
  frozen: "bad",
  gate_out_of_bounds: "bad",
  store_unavailable: "bad",
};

/** @param {Snapshot} snapshot */
export function blockers({ status }) {
  const isRunning = running(status);
  const listed = status.rollout?.blockers ?? [];
  const items = listed.map((one, index) => blocker(withoutRepeats(one, listed.slice(0, index))));
  if (status.frozen && !isRunning) {
    const remedy = `quorate confirm ${status.config}`;
    items.unshift(blocker({ code: "frozen", message: status.frozen, remedy }));
  }
  // During a rollout the blockers name the instances that matter.
  if (status.troubled.length > 0 && !isRunning) {
    const title = h("h3", {}, "not healthy on the active generation");
    items.push(h("li.warn", {}, title, concerns(status.troubled)));
  }
  const notices = [
    (status.exits ?? []).map(fleetExits),
    (status.warnings ?? []).map(warning),
  ].flat();
  return [
    heading("Blockers", !isRunning && listed.length > 0 && "as the last rollout ended"),
    items.length > 0 ? h("ul.blockers", {}, items) : muted("Nothing is waiting."),
    notices.length > 0 && h("ul.blockers", {}, notices),
  ];
}

/** @param {Api["Warning"]} warning */
function warning({ message, instances }) {
  const title = h("h3", {}, `warning from ${count(instances, "instance")}`);
  return h("li.warn", {}, title, h("p", {}, quoted(message)));
}

/** @param {Api["FleetExits"]} sum */
function fleetExits(sum) {
  const { generation, instances, worst, last_exit } = sum;
  return h(
    "li.warn",
    {},
    h("h3", {}, `generation ${generation}: ${exits(sum)} on ${count(instances, "instance")}`),
    h("p", {}, h("a", { href: link({ instance: worst }) }, worst), " ", quoted(last_exit ?? "")),
  );
}

/**
 * The same instances often hold up a zone, a role and the weight, and are named once.
 * @param {Api["Blocker"]} one
 * @param {Api["Blocker"][]} earlier
 */
function withoutRepeats(one, earlier) {
  const named = new Set(earlier.flatMap(({ instances }) => instances.map(({ name }) => name)));
  const instances = one.instances.filter(({ name }) => !named.has(name));
  const remedy = earlier.some(({ remedy }) => remedy === one.remedy) ? null : one.remedy;
  return { ...one, instances, remedy, more: instances.length > 0 ? one.more : 0 };
}

/** @param {Pick<Api["Blocker"], "code" | "message"> & Partial<Api["Blocker"]>} blocker */
function blocker({ code, message, instances = [], more = 0, remedy }) {
  return h(
    `li.${TONES[code] ?? "warn"}`,
    {},
    h("h3", {}, words(code)),
    h("p", {}, quoted(message)),
    instances.length > 0 && concerns(instances),
    more > 0 && muted(`and ${number(more)} more`),
    remedy && h("code.command", {}, remedy),
  );
}

/**
 * Instances with the same trouble share a line.
 * @param {Api["Concern"][]} instances
 */
function concerns(instances) {
  const alike = Map.groupBy(instances, ({ reason, last_error }) => `${reason} ${last_error}`);
  const rows = [...alike.values()].map((group) => {
    const [{ reason, last_error }] = group;
    const names = group.flatMap(({ name }) => [
      " ",
      h("a", { href: link({ instance: name }) }, name),
    ]);
    return h("li", {}, `${words(reason)}:`, names, last_error && muted(quoted(last_error)));
  });
  return h("ul.concerns", {}, rows);
}
