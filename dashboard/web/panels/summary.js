// The pointer, the candidate and the state of the rollout, to be read from across a room.

import { now } from "../clock.js";
import { h } from "../dom.js";
import { candidacy, duration, millis, running, words } from "../format.js";
import { alarm } from "../health.js";
import { link } from "../place.js";
import { ago, badge, digest, gist, quoted, staleMark } from "../widgets.js";

/** @import { Api } from "../api.js" */
/** @import { Child } from "../dom.js" */
/** @import { Snapshot } from "../snapshot.js" */

/** @type {Record<Api["RolloutState"], import("../widgets.js").Tone>} */
export const TONES = {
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

/**
 * What sets the usual rules aside.
 * @param {Api["Status"]} status
 */
export function marks({ rollout, lock }) {
  return [rollout?.urgent && badge("warn", "urgent"), lock && badge("plain", "locked")];
}

/** @param {Snapshot} snapshot */
export function banners({ present, place, isPast }) {
  const [danger, { lock }] = [alarm(present), present];
  const back = h(
    "a",
    { href: link({ release: undefined, file: undefined }) },
    "Back to the present",
  );
  return [
    danger &&
      h("p.notice.bad", { role: "alert" }, h("b", {}, `Alarm: ${danger.label}. `), danger.detail),
    lock &&
      h(
        "p.notice.warn",
        {},
        `Locked by ${lock.by} for another ${duration(Date.parse(lock.until) - now())}: `,
        quoted(lock.reason),
        ". Only an urgent release can start; abort and rollback still work.",
      ),
    running(present)?.urgent &&
      h(
        "p.notice.warn",
        {},
        "This release is urgent: it gets all traffic at once, and no verdict takes that away. ",
        "It becomes the active generation once it has its quorum.",
      ),
    isPast &&
      h("p.notice.plain", {}, `This is generation ${place.release}, not the latest. `, back),
  ];
}

/** @param {Snapshot} snapshot */
export function summary({ status, isPast }) {
  const { active, rollout } = status;
  const candidate = candidacy(status);
  const isUnstarted = rollout?.step === "start" && rollout.state === "AWAITING_QUORUM";
  return [
    h("h1", {}, status.config, staleMark()),
    figure(
      isPast ? "Active now" : "Active",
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
        running(status) ? "Rollout" : `Rollout of generation ${rollout.generation}`,
        h(
          "span",
          {},
          badge(TONES[rollout.state], isUnstarted ? "not started" : words(rollout.state)),
          ...marks({ ...status, lock: null }),
        ),
        [
          !candidate && ["began ", ago(rollout.started_at)],
          rollout.estimate && `about ${duration(millis(rollout.estimate))} to go`,
          rollout.deadline_in && `deadline in ${duration(millis(rollout.deadline_in))}`,
        ],
      ),
    rollout?.reason && h("div.reason", {}, gist(rollout.reason)),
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
