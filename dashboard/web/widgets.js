// The small parts that several panels are made of.

import { staleness } from "./clock.js";
import { h } from "./dom.js";
import { duration, shortDigest, since } from "./format.js";

/** @import { Child } from "./dom.js" */
/** @typedef {"good" | "warn" | "bad" | "plain" | "active" | "candidate"} Tone */

const SHORT_ERROR_LINES = 4;

/**
 * @param {string} title
 * @param {Child[]} asides
 */
export function heading(title, ...asides) {
  return h("header", {}, h("h2", {}, title, staleMark()), h("span.muted", {}, ...asides));
}

/** Says how old the figures are, once they may no longer hold. */
export const staleMark = () => staleness() > 0 && badge("bad", `${duration(staleness())} old`);

/** @param {string} title */
export const detailTitle = (title) => h("h1", { id: "detail-title" }, title, staleMark());

/**
 * @param {Tone} tone
 * @param {string} text
 */
export const badge = (tone, text) => h(`span.badge.${tone}`, {}, text);

/** @param {Child[]} text */
export const muted = (...text) => h("p.muted", {}, ...text);

/**
 * Text that a user wrote, kept from turning the direction of what stands around it.
 * @param {string} text
 */
export const quoted = (text) => h("bdi", {}, text);

/** @param {string} full */
export const digest = (full) => h("code", { title: full }, shortDigest(full));

/** @param {string} time */
export const ago = (time) => h("time", { datetime: time, title: time }, `${since(time)} ago`);

/**
 * A bar beside a figure, which says the same in text.
 * @param {Tone} tone
 * @param {number} value
 * @param {number} whole
 * @param {number} [mark] A threshold.
 */
export function bar(tone, value, whole, mark) {
  /** @param {number} part */
  const share = (part) => `${whole > 0 ? Math.min(100, (100 * part) / whole) : 0}%`;
  return h(
    `svg.bar.${tone}`,
    { "aria-hidden": true },
    h("rect.track", { width: "100%", height: "100%", rx: 3 }),
    h("rect.fill", { width: share(value), height: "100%", rx: 3 }),
    mark !== undefined && h("rect.mark", { x: share(mark), y: "-35%", width: 2, height: "170%" }),
  );
}

/**
 * Leaves out the terms that have no value.
 * @param {Record<string, Child>} terms
 */
export function facts(terms) {
  const stated = Object.entries(terms).filter(([, value]) => value || value === 0);
  const rows = stated.flatMap(([term, value]) => [h("dt", {}, term), h("dd", {}, value)]);
  return h("dl.facts", {}, rows);
}

/**
 * A short error whole, since a validator names the field at fault in its middle. A long one by its
 * first line and its last, where a traceback names its cause; a click then shows all.
 * @param {string} text
 */
export function gist(text) {
  const lines = text.trim().split(/\s*\n\s*/);
  if (lines.length <= SHORT_ERROR_LINES) return h("bdi.lines", {}, lines.join("\n"));
  const ends = [quoted(lines[0]), " … ", h("b", {}, quoted(lines.at(-1) ?? ""))];
  return h("details", {}, h("summary", {}, ends), h("pre", {}, text));
}

/**
 * On a narrow screen each row becomes a block, whose cells then show their column's name.
 * @param {string[]} columns
 * @param {Child[][]} rows
 */
export function table(columns, rows) {
  /** @type {(cell: Child, index: number) => Node} */
  const td = (cell, index) => h("td", { "data-column": columns[index] }, cell);
  const head = h(
    "tr",
    {},
    columns.map((name) => h("th", {}, name)),
  );
  const body = rows.map((row) => h("tr", {}, row.map(td)));
  return h("table", {}, h("thead", {}, head), h("tbody", {}, body));
}
