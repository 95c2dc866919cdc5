// Values as words.

import { el } from "./dom.js";

export const fixed = (value, digits) => value?.toFixed(digits);
export const signed = (value, digits) => (value == null ? null : `${value < 0 ? "" : "+"}${value.toFixed(digits)}`);
export const when = (seconds) => seconds && new Date(seconds * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
export const sentence = (text) => text && text[0].toUpperCase() + text.slice(1) + (text.endsWith(".") ? "" : ".");
export const jobName = (job) => job.name || `Job ${job.id}`;
export const isOpen = (job) => !job.finished_at;
export const holdings = (data) =>
  data.length ? data.map(({ objective, slices }) => el("div", {}, objective, slices && el("small", {}, ` ${slices} slices`))) : null;

export function duration(seconds) {
  if (seconds < 10) return `${seconds.toFixed(seconds < 1 ? 2 : 1)} s`;
  if (seconds < 100) return `${Math.round(seconds)} s`;
  if (seconds < 6000) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${(seconds / 3600).toFixed(1)} h` : `${Math.round(seconds / 86400)} days`;
}

export function progressOf(job) {
  const left = job.seconds_left ? `, about ${duration(Math.max(job.seconds_left, 10))} left` : "";
  return `Round ${job.round} of ${job.rounds}${left}`;
}
