// The pointer, the candidate and the state of the rollout, to be read from across a room.

import { h } from "../dom.js";
import { candidacy, duration, millis, running, words } from "../format.js";
import { ago, badge, digest, quoted } from "../widgets.js";

/** @import { Api } from "../api.js" */
/** @import { Child } from "../dom.js" */
/** @import { Snapshot } from "../snapshot.js" */

/** @type {Record<Api["RolloutState"], import("../widgets.js").Tone>} */
const TONES = {
  SHADOW: "candidate",
  CANARY: "candidate",
  AWAITING_QUORUM: "warn",
  PAUSED: "warn",
  PROMOTION_UNKNOWN: "bad",
  GUARD: "active",
  COMPLETE: "good",
  ABORTED: "bad",
  FAILED: "bad",
  SUPERSEDED: "plain",
  ROLLED_BACK: "bad",
};

/** @param {Snapshot} snapshot */
export function summary({ status }) {
  const { active, rollout } = status;
  const candidate = candidacy(status);
  return [
    h("h1", {}, status.config),
    figure(
      "Active",
      h("b.generation.active", {}, active?.generation ?? "–"),
      active ? [digest(active.digest), ago(active.since)] : ["nothing promoted yet"],
    ),
    candidate &&
      figure("Candidate", h("b.generation.candidate", {}, candidate.generation), [
        digest(candidate.digest),
        ago(candidate.started_at),
      ]),
    rollout &&
      figure(
        running(status) ? "Rollout" : `Last rollout, of ${rollout.generation}`,
        badge(TONES[rollout.state], words(rollout.state)),
        [
          rollout.reason && quoted(rollout.reason),
          rollout.deadline_in && `deadline in ${duration(millis(rollout.deadline_in))}`,
          `epochs: membership ${status.membership_epoch}, rollout ${status.rollout_epoch}`,
        ],
      ),
  ];
}

/**
 * @param {string} caption
 * @param {Node} value
 * @param {Child[]} notes
 */
function figure(caption, value, notes) {
  const lines = notes.filter(Boolean).map((note) => h("span", {}, note));
  return h("div.figure", {}, h("h2", {}, caption), value, h("div.muted", {}, lines));
}
