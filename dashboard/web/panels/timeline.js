// The rollout's stages, then quorum and the guard, with the step that it has reached.

import { h } from "../dom.js";
import { candidacy, duration, millis, pairs, running } from "../format.js";
import { bar, quoted } from "../widgets.js";

/** @import { Api } from "../api.js" */
/** @import { Snapshot } from "../snapshot.js" */
/** @typedef {{title: string, note: string, span?: string}} Step */

/**
 * @param {Api["Stage"]} stage
 * @returns {Step}
 */
function stageStep({ shadow, weight, select = {}, manual, bake }) {
  const title = shadow ? "Shadow" : `${weight}`;
  const wait = manual ? "manual" : millis(bake ?? "") > 0 && `bake ${bake}`;
  const note = [shadow ? "no traffic" : pairs(select), wait].filter(Boolean).join(" · ");
  return { title, note, span: manual ? undefined : bake };
}

/**
 * The index of the step that the rollout is at or ended at; past the last once it is complete.
 * @param {Api["Status"]} status
 * @param {Api["RolloutStatus"]} rollout
 */
function reached(status, { state, stage, stages, blockers }) {
  if (state === "COMPLETE") return Infinity;
  if (state === "ROLLED_BACK" || (running(status) && !candidacy(status))) return stages.length + 1;
  const isPending =
    state === "SHADOW" || blockers.some(({ code }) => code === "dependency_not_active");
  return stage ?? (isPending ? 0 : stages.length);
}

/** @param {Snapshot} snapshot */
export function timeline({ status, plan }) {
  const { rollout } = status;
  if (!rollout) return [];
  /** @type {Step[]} */
  const steps = [
    ...rollout.stages.map(stageStep),
    { title: "Promotion", note: "on quorum" },
    { title: "Guard", note: `armed ${plan?.guard}`, span: plan?.guard },
  ];
  const present = reached(status, rollout);
  const items = steps.map((step, index) => {
    if (index < present) return item("done", step, bar("good", 1, 1));
    if (index > present) return item("ahead", step, bar("plain", 0, 1));
    if (!running(status)) return item("present", { ...step, note: "ended here" }, bar("bad", 1, 1));
    if (!step.span || !rollout.remaining) return item("present", step, bar("warn", 1, 1));
    const [whole, left] = [millis(step.span), millis(rollout.remaining)];
    const note = `${step.note} · ${duration(left)} left`;
    return item("present", { ...step, note }, bar("candidate", whole - left, whole));
  });
  return [h("ol.steps", { "aria-label": "Stages" }, items)];
}

/**
 * @param {"done" | "present" | "ahead"} standing
 * @param {Step} step
 * @param {Node} progress
 */
function item(standing, { title, note }, progress) {
  const attributes = { "aria-current": standing === "present" && "step" };
  return h(
    `li.${standing}`,
    attributes,
    progress,
    h("b", {}, title),
    h("span.muted", {}, quoted(note)),
  );
}
