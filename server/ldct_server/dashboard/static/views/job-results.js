import { Chart, colourOf } from "../chart.js";
import { card, el, fill, quiet, refill, table } from "../dom.js";
import { counted, fixed, holdings, sentence, signed } from "../format.js";

const MEASURES = { psnr: 2, ssim: 3, rmse_hu: 2, loss: 3 };

function caption(measure, { window, unit }) {
  const scored = `Both images are clipped to ${window}`;
  return {
    psnr: ["PSNR, dB", `${scored}, whose width is the peak. Higher is better.`],
    ssim: ["SSIM", `${scored}, with a 7 × 7 window. Higher is better.`],
    rmse_hu: [`RMSE, ${unit}`, `${scored}. Lower is better.`],
    loss: ["Training loss", "The mean over a site's steps, in its own objective's units. Lower is better."],
  }[measure];
}

function siteRow(site, at) {
  const latest = (measure) => site[measure].findLast((value) => value !== null);
  const scores = (measure) => latest(measure) !== undefined
    ? [el("small", {}, `${fixed(site[`input_${measure}`], MEASURES[measure])} → `), fixed(latest(measure), MEASURES[measure])]
    : null;
  const swatch = el("span.swatch");
  swatch.style.background = colourOf(at);
  return [
    [el("span.named", {}, swatch, el("span.name", {}, site.name)), site.absence && el("small.warning", {}, site.absence)],
    holdings(site.data),
    site.reference,
    fixed(site.weight, 2),
    scores("psnr"),
    scores("ssim"),
    scores("rmse_hu"),
    latest("psnr") === undefined ? null : el("strong", {}, signed(latest("psnr") - site.input_psnr, 2)),
  ];
}

function comparisonRow({ name, comparison: { count, split, units, reference, input_psnr, gains, lead } }) {
  const interval = (one) => one && [signed(one.mean, 2), one.margin !== null && el("small", {}, ` ± ${one.margin.toFixed(2)}`)];
  const basis = [counted(count, `${split} ${units.slice(0, -1)}`), el("small", {}, ` against ${reference}`)];
  const intervals = [gains.alone, gains.federated, gains.personalised, gains.pooled, lead].map(interval);
  return [el("span.name", {}, name), basis, fixed(input_psnr, 2), ...intervals];
}

function worthJoining(compared) {
  const about = "Each model's PSNR gain over the input in dB, with its 95% interval. The lead is that of the site's final model over training alone, which a job measures if it is set to compare.";
  const flattered = compared.some((site) => site.comparison.split === "validation");
  const caution = "A site with fewer than five patients has none for a test. Its validation data also chose the models.";
  const headings = ["Site", "Scored on", "#Input, dB", "#Alone", "#Federated", "#Personalised", "#Pooled", "#Lead"];
  return card("Was it worth joining?", quiet(about), table(headings, compared.map(comparisonRow)), flattered && quiet(caution));
}

function leftOut(omissions) {
  const row = ({ site, why, rounds, last_round }) => [
    el("span.name", {}, site ?? "All"),
    el("span.prose", {}, site === null ? `The model stayed as it was, since ${why}.` : sentence(`it ${why}`)),
    rounds,
    last_round,
  ];
  return card("Left out", table(["Site", "Why", "#Rounds", "#Last in round"], omissions.map(row), "No site has missed a round."));
}

export function results(body) {
  const charts = Object.entries(MEASURES).map(([measure, digits]) => ({ measure, chart: new Chart(digits), words: el("div") }));
  const grid = el("div.charts", {}, charts.map(({ chart, words }) => card(null, words, chart.element)));
  const parts = { note: el("div"), sites: el("div"), worth: el("div"), omissions: el("div") };
  fill(body, grid, Object.values(parts));
  return (detail) => {
    const { job, sites, shown_rounds, omissions, settings } = detail;
    const withheld = Boolean(settings.protection.privacy);
    grid.hidden = !job.round || withheld;
    for (const { measure, chart, words } of grid.hidden ? [] : charts) {
      const [title, about] = caption(measure, detail);
      refill(words, title, () => [el("h2", {}, title), quiet(about)]);
      chart.show(shown_rounds, job.rounds, sites.map((site) => ({ name: site.name, values: site[measure], level: site[`input_${measure}`] })));
    }
    refill(parts.note, [grid.hidden, withheld], () => grid.hidden &&
      card(null, quiet(withheld ? "Under differential privacy, sites withhold their losses and scores." : "No round has finished, so there are no curves.")));
    const about = "Scores are on fixed regions of each site's held-out slices, from the input's to the latest. In the charts, the input's is dashed. Sites that score against different references are not comparable.";
    const headings = ["Site", "Trains with", "Scored against", "#Weight", "#PSNR, dB", "#SSIM", `#RMSE, ${detail.unit}`, "#Gain, dB"];
    fill(parts.sites, card("Sites", !grid.hidden && quiet(about), table(headings, sites.map(siteRow), "No site has answered yet.")));
    const compared = sites.filter((site) => site.comparison);
    refill(parts.worth, compared.map((site) => site.comparison), () => compared.length > 0 && worthJoining(compared));
    refill(parts.omissions, [omissions, job.round > 0], () => job.round > 0 && leftOut(omissions));
  };
}
