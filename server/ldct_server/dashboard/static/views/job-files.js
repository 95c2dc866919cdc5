import { getExactly } from "../api.js";
import { card, el, field, fill, quiet, refill, select, table } from "../dom.js";

function flattened(values, prefix = "") {
  return Object.entries(values).flatMap(([key, value]) =>
    value && value.constructor === Object ? flattened(value, `${prefix}${key}.`) : [[prefix + key, value]]);
}

export function files(body, id) {
  const [round, model, settings] = [select({}, {}), el("a.button", { download: "" }, "Download checkpoint"), card()];
  const metrics = el("a.button", { href: `api/jobs/${id}/metrics.csv`, download: "" }, "Download metrics as CSV");
  const downloads = el("div.inline", {}, field("Checkpoint", round), model, metrics);
  const about = quiet("A checkpoint is a model file for fedct denoise. A job keeps its best, its last, and up to 100 evenly spaced ones.");
  fill(body, card("Downloads", about, downloads), settings);
  round.onchange = () => (model.href = `api/jobs/${id}/model?round=${round.value}`);
  return async ({ job, checkpoints }) => {
    model.hidden = round.parentElement.hidden = !checkpoints.length;
    const chosen = checkpoints.includes(parseInt(round.value)) ? round.value : (job.best_round ?? job.round);
    const label = (number) => `Round ${number}${number === job.best_round ? ", the best" : ""}`;
    if (document.activeElement !== round) {
      refill(round, [checkpoints, job.best_round], () => checkpoints.toReversed().map((number) => new Option(label(number), number)));
      round.value = chosen;
      round.onchange();
    }
    if (settings.hasChildNodes()) return;
    const row = ([key, value]) => [el("code", {}, key), value === null ? el("small", {}, "default") : el("span.prose", {}, String(value))];
    fill(settings, el("h2", {}, "Settings"), table(["Setting", "Value"], flattened((await getExactly(`jobs/${id}`)).settings).map(row)));
  };
}
