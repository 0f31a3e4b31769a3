// The rollout's stages, then quorum and the guard, with the step that it has reached.

import { h } from "../dom.js";
import { duration, millis, pairs, running } from "../format.js";
import { bar, quoted } from "../widgets.js";

/** @import { Api } from "../api.js" */
/** @import { Snapshot } from "../snapshot.js" */
/** @typedef {{title: string, note: string, span?: string}} Step */

/**
 * @param {Api["Stage"]} stage
 * @returns {Step}
 */
export function stageStep({ shadow, weight, select = {}, manual, bake, audience }) {
  // A controller sets the share of such a stage, so the plan's 0% is only where it starts.
  const isSteered = manual && weight === "0%" && !audience;
  const title = shadow ? "Shadow" : isSteered ? "From 0%" : `${weight}`;
  const wait = manual ? "manual" : millis(bake ?? "") > 0 && `bake ${bake}`;
  const first =
    audience &&
    `with ${audience.header ? "header" : "cookie"} ${audience.header ?? audience.cookie}`;
  const note = [shadow ? "no traffic" : pairs(select), first, wait].filter(Boolean).join(" · ");
  return { title, note, span: manual ? undefined : bake };
}

/**
 * The index of the step that the rollout is at or ended at, which is -1 before the first.
 * @param {Api["RolloutStatus"]} rollout
 */
function reached({ step, stage, stages: { length }, state }) {
  // An older registry recorded no step, and then only these two cases are certain.
  if (!step) return state === "COMPLETE" ? Infinity : (stage ?? -1);
  return { start: -1, stage: stage ?? 0, promotion: length, guard: length + 1, end: Infinity }[
    step
  ];
}

/** @param {Snapshot} snapshot */
export function timeline({ status, release }) {
  const [{ rollout }, plan] = [status, release?.plan];
  if (!rollout) return [];
  /** @type {Step[]} */
  const steps = [
    ...rollout.stages.map(stageStep),
    { title: "Promotion", note: "on quorum" },
    {
      title: "Guard",
      note: millis(plan?.guard ?? "") > 0 ? `watched for ${plan?.guard}` : "none",
      span: plan?.guard,
    },
  ];
  let present = reached(rollout);
  const { approval } = rollout;
  if (rollout.step === "start" && approval?.state !== "awaited") {
    steps.unshift({ title: "Start", note: "waits" });
    present = 0;
  }
  if (approval) {
    const note = approval.state === "given" ? `by ${approval.by}` : "by a second token";
    steps.unshift({ title: "Approval", note });
    present += 1;
  }
  if (rollout.step === "end" && rollout.state === "ROLLED_BACK") {
    present = steps.push({ title: "Rolled back", note: "" }) - 1;
  }
  const items = steps.map((step, index) => {
    if (index < present) return item("done", step, bar("good", 1, 1));
    if (index > present) return item("ahead", step, bar("plain", 0, 1));
    if (!running(status)) {
      const note = rollout.step === "end" ? "after it had completed" : "ended here";
      const isFault = rollout.state !== "COMPLETE" && rollout.state !== "SUPERSEDED";
      return item("present", { ...step, note }, bar(isFault ? "bad" : "plain", 1, 1));
    }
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
