// Says what an instance's reports amount to, as a colour and a few words.

import { candidacy, words } from "./format.js";

/** @import { Api } from "./api.js" */
/** @typedef {{look: (typeof LOOKS)[number], label: string}} Condition */
/** @typedef {Condition & {instances: string[]}} Group */

/** In the order that a zone is drawn. Each is a class in the styles. */
const LOOKS = /** @type {const} */ ([
  "candidate",
  "candidate.soft",
  "active.next",
  "active",
  "active.soft",
  "plain",
  "warn",
  "bad",
  "silent",
]);

/** @param {Api["GenerationState"]} held */
const isApplied = ({ state }) => state === "APPLIED" || state === "HEALTHY_ACKED";

/**
 * @param {Api["GenerationState"]} [held]
 * @returns {Condition | undefined}
 */
function fault(held) {
  if (held?.state === "REJECTED") return { look: "bad", label: `gen ${held.generation} rejected` };
  if (!held?.fault) return undefined;
  const look = held.fault === "unhealthy" ? "warn" : "bad";
  return { look, label: `gen ${held.generation}: ${words(held.fault)}` };
}

/**
 * @param {"active" | "candidate"} side
 * @param {Api["GenerationState"]} held
 * @returns {Condition}
 */
function holding(side, { generation, state }) {
  return state === "HEALTHY_ACKED"
    ? { look: side, label: `gen ${generation} acknowledged` }
    : { look: `${side}.soft`, label: `gen ${generation} applied` };
}

/**
 * @param {Api["Cohort"]} cohort
 * @param {Api["Status"]} status
 * @returns {Condition}
 */
function condition({ live, presence, generations }, status) {
  if (!live) return { look: "silent", label: "silent" };
  const [next, active] = [candidacy(status), status.active].map((side) =>
    generations.find((held) => held.generation === side?.generation),
  );
  const faulty = fault(next) ?? fault(active);
  if (faulty) return faulty;
  if (presence === "draining") return { look: "warn", label: "draining" };
  if (next && isApplied(next)) return holding("candidate", next);
  const coming = next ?? active;
  const progress = coming ? `, gen ${coming.generation} ${words(coming.state)}` : "";
  if (active && isApplied(active)) {
    if (!next) return holding("active", active);
    const look = next.state === "STAGED" ? "active.next" : "active";
    return { look, label: `gen ${active.generation}${progress}` };
  }
  const other = generations.findLast(isApplied);
  return { look: "plain", label: (other ? `gen ${other.generation}` : "holds nothing") + progress };
}

/**
 * Each zone's instances by condition. A zone that quorum requires is there even when it is empty.
 * @param {{census: Api["Census"], status: Api["Status"]}} snapshot
 * @returns {{name: string, groups: Group[], size: number}[]}
 */
export function zones({ census, status }) {
  const required = candidacy(status)?.quorum.groups ?? [];
  const names = new Set([
    ...census.cohorts.map((cohort) => cohort.zone),
    ...required.flatMap((group) => (group.kind === "zone" ? [group.name] : [])),
  ]);
  return [...names].sort().map((name) => {
    /** @type {Map<string, Group>} */
    const byLabel = new Map();
    for (const cohort of census.cohorts.filter(({ zone }) => zone === name)) {
      const { look, label } = condition(cohort, status);
      const instances = (byLabel.get(label)?.instances ?? []).concat(cohort.instances);
      byLabel.set(label, { look, label, instances });
    }
    const groups = [...byLabel.values()];
    groups.sort((a, b) => LOOKS.indexOf(a.look) - LOOKS.indexOf(b.look));
    return { name, groups, size: groups.reduce((sum, group) => sum + group.instances.length, 0) };
  });
}
