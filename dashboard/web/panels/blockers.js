// Why the rollout waits, who is concerned, and the command that would clear it.

import { h } from "../dom.js";
import { count, exits, number, running, words } from "../format.js";
import { alarm, weigh } from "../health.js";
import { link } from "../place.js";
import { rolesFor } from "../roles.js";
import { gist, heading, muted, quoted } from "../widgets.js";

/** @import { Api } from "../api.js" */
/** @import { Snapshot } from "../snapshot.js" */

const ANY_OF = new Intl.ListFormat("en-GB", { type: "disjunction" });

/** @param {Snapshot} snapshot */
export function blockers({ status, isPast, role }) {
  const isRunning = running(status);
  // Once a verdict has ended a rollout, what it was waiting for would only pass for the cause.
  const isJudged = !isRunning && status.rollout?.verdict.outcome === "fail";
  const listed = isJudged ? [] : (status.rollout?.blockers ?? []);
  const items = listed.map((one, index) =>
    blocker(withoutRepeats(one, listed.slice(0, index)), role),
  );
  const title = heading("Blockers", !isRunning && listed.length > 0 && "as the rollout ended");
  if (isPast) return items.length > 0 ? [title, h("ul.blockers", {}, items)] : [];
  if (status.frozen && !isRunning) {
    const remedy = `quorate confirm ${status.config}`;
    items.unshift(blocker({ code: "frozen", message: status.frozen, remedy }, role));
  }
  items.push(...fleetTrouble(status));
  items.push(...(status.exits ?? []).map(fleetExits), ...(status.warnings ?? []).map(warning));
  return [title, items.length > 0 ? h("ul.blockers", {}, items) : muted("Nothing is waiting.")];
}

/** @param {Api["Status"]} status */
function fleetTrouble(status) {
  const { troubled, silent, starts } = status;
  /** @type {(tone: string, title: string, body?: Node) => HTMLElement | SVGElement} */
  const item = (tone, title, body) => h(`li.${tone}`, {}, h("h3", {}, title), body);
  const danger = alarm(status);
  // During a rollout the blockers name the instances that matter.
  const isIdle = !running(status);
  return [
    danger && item("bad", danger.label),
    isIdle && silent > 0 && item("warn", `${count(silent, "instance")} silent`),
    starts?.pending &&
      item("plain", `${count(starts.pending, "instance")} starting the active generation`),
    isIdle &&
      troubled.length > 0 &&
      item("warn", "not healthy on the active generation", concerns(troubled)),
  ].filter((one) => one instanceof Element);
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
    h("div", {}, h("a", { href: link({ instance: worst }) }, worst), " ", gist(last_exit ?? "")),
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
  const isAdvised = earlier.some(({ remedy }) => remedy && remedy === one.remedy);
  const advice = isAdvised && { remedy: null, try_first: null };
  return { ...one, ...advice, instances, more: instances.length > 0 ? one.more : 0 };
}

/**
 * @param {Pick<Api["Blocker"], "code" | "message"> & Partial<Api["Blocker"]>} blocker
 * @param {Api["TokenRole"]} role
 */
function blocker(blocker, role) {
  const { code, message, instances = [], more = 0, remedy, try_first } = blocker;
  return h(
    `li.${weigh(blocker).tone}`,
    {},
    h("h3", {}, words(code)),
    h("div", {}, gist(message)),
    instances.length > 0 && concerns(instances),
    more > 0 && muted(`and ${number(more)} more`),
    (remedy || try_first) &&
      muted(
        "To clear it",
        try_first && `, ${try_first}`,
        try_first && remedy && ", or",
        remedy ? ":" : ".",
      ),
    remedy && command(remedy, role),
  );
}

/**
 * @param {string} line
 * @param {Api["TokenRole"]} role
 */
function command(line, role) {
  const roles = rolesFor(line.split(" ")[1]);
  const lack = !roles.includes(role) && `; yours is ${role}`;
  return [
    h("code.command", {}, line),
    roles.length > 0 && muted(`Needs the role ${ANY_OF.format(roles)}`, lack, "."),
  ];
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
    return h(
      "li",
      {},
      `${words(reason)}:`,
      names,
      last_error && h("div.muted", {}, gist(last_error)),
    );
  });
  return h("ul.concerns", {}, rows);
}
