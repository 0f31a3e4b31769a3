// Reads all that one view shows, asking again only for what may have changed.

import { Refusal, call, path } from "./api.js";

/** @import { Api } from "./api.js" */
/** @import { Place } from "./place.js" */
/** @typedef {NonNullable<Awaited<ReturnType<typeof read>>>} Snapshot */
/** @typedef {{path: string, old?: Api["FileEntry"], new?: Api["FileEntry"]}} FileChange */

/** What no revision announces is read again this often. */
const SLOW_MS = 15_000;
const ROWS = 8;

/**
 * The last answer for each part of the view.
 * @type {Map<string, {key: string, value: any}>}
 */
const kept = new Map();

export const forget = () => kept.clear();

/**
 * @template T
 * @param {string} part
 * @param {string} route
 * @param {string} [version] The answer is good until this changes; without one, for good.
 * @returns {Promise<T>}
 */
async function cached(part, route, version = "") {
  const key = `${route} ${version}`;
  if (kept.get(part)?.key !== key) kept.set(part, { key, value: await call(route) });
  return kept.get(part)?.value;
}

/**
 * A link to something that is gone spoils its own panel and nothing else.
 * @template T
 * @param {Promise<T>} reading
 */
function orRefusal(reading) {
  return reading.catch((error) => {
    if (error instanceof Refusal) return error;
    throw error;
  });
}

const slowly = () => String(Math.floor(Date.now() / SLOW_MS));

/** @returns {Promise<{grant: Api["Grant"], configs: string[]}>} */
export async function readScope() {
  const isEmpty = kept.get("configs")?.value.length === 0;
  return {
    grant: await cached("grant", "caller", slowly()),
    configs: await cached("configs", "configs", isEmpty ? String(Date.now()) : slowly()),
  };
}

/**
 * @param {string} config
 * @param {Place} place
 */
export async function read(config, place) {
  const root = path`configs/${config}`;
  /** @type {[Api["Status"], Api["Census"]]} */
  const [status, census] = await Promise.all([call(root), call(`${root}/census`)]);
  const version = `${status.revision} ${slowly()}`;
  const latest = status.rollout?.generation;
  const shown = place.release ?? latest;
  /** @type {Promise<[Api["Receipt"][], Api["Event"][], Api["Release"]?]>} */
  const record = Promise.all([
    cached("receipts", `${root}/receipts?limit=${ROWS}`, version),
    cached("events", `${root}/events?limit=${ROWS}`, version),
    latest ? cached("latest", `${root}/releases/${latest}`) : undefined,
  ]);
  const [[receipts, events, release], changes, detail] = await Promise.all([
    record,
    shown ? orRefusal(readChanges(root, shown, place.file)) : undefined,
    orRefusal(readDetail(root, place)),
  ]);
  return { place, status, census, receipts, events, plan: release?.plan, changes, detail };
}

/**
 * @param {string} root
 * @param {Place} place
 * @returns {Promise<{instance?: Api["InstanceView"], receipt?: Api["FullReceipt"]}>}
 */
async function readDetail(root, { instance, receipt }) {
  if (instance) return { instance: await call(root + path`/census/${instance}`) };
  if (receipt) return { receipt: await cached("receipt", root + path`/receipts/${receipt}`) };
  return {};
}

/**
 * @param {string} root
 * @param {string | number} generation
 * @param {string} [chosen] A file's path; by default the first that changed.
 */
async function readChanges(root, generation, chosen) {
  /** @type {Api["Release"]} */
  const release = await cached("release", root + path`/releases/${generation}`);
  /** @type {Api["Release"] | undefined} */
  const before = release.predecessor
    ? await cached("predecessor", `${root}/releases/${release.predecessor}`)
    : undefined;
  const files = compare(before?.files ?? [], release.files);
  const file = files.find(({ path }) => path === chosen) ?? files.at(0);
  const sides = new URLSearchParams();
  if (file?.old) sides.set("old", file.old.hash);
  if (file?.new) sides.set("new", file.new.hash);
  /** @type {Api["Patch"] | Refusal | undefined} */
  const patch = file && (await orRefusal(cached("patch", `${root}/patch?${sides}`)));
  return { release, files, file, patch };
}

/**
 * @param {Api["FileEntry"][]} before
 * @param {Api["FileEntry"][]} after
 */
function compare(before, after) {
  /** @type {Map<string, FileChange>} */
  const files = new Map(before.map((old) => [old.path, { path: old.path, old }]));
  for (const entry of after) {
    files.set(entry.path, { ...files.get(entry.path), path: entry.path, new: entry });
  }
  return [...files.values()].filter((file) => file.old?.hash !== file.new?.hash);
}
