import { follow } from "../api.js";
import { Chart } from "../chart.js";
import { card, el, field, fill, heading, link, quiet, redraw, select, table } from "../dom.js";
import { signed } from "../format.js";

export function compare(page, ...ids) {
  const measure = select({ onchange: redraw }, { psnr: "PSNR, dB", ssim: "SSIM", rmse_hu: "RMSE" });
  const [chart, list, caution] = [new Chart(3), card(), el("p.notice.warning", { hidden: true })];
  caution.textContent = "These jobs were scored against different references or in different windows, so their lines are not comparable.";
  const about = quiet("The output's score minus the input's, as the mean over the sites. Each job is scored on its own sites' slices.");
  fill(page, heading("Compare jobs", field("Measure", measure)), card("Change from the input, by round", about, caution, chart.element), list);
  return follow(() => `compare?measure=${measure.value}&job=${ids.join("&job=")}`, (trends) => {
    const name = (one) => (one.name ? `${one.name} (${one.job.slice(0, 4)})` : `Job ${one.job}`);
    const rounds = [...new Set(trends.flatMap((one) => one.rounds))].sort((first, second) => first - second);
    const lines = trends.map((one) => {
      const gains = new Map(one.rounds.map((round, at) => [round, one.gains[at]]));
      return { name: name(one), spanGaps: true, values: rounds.map((round) => gains.get(round) ?? null) };
    });
    chart.show(rounds, Math.max(1, ...rounds), lines);
    caution.hidden = new Set(trends.filter((one) => one.reference).map((one) => one.reference + one.window)).size < 2;
    const row = (one) => [link(`#/job/${one.job}`, name(one)), one.reference, one.window, one.sites, signed(one.gains.at(-1), 3)];
    fill(list, table(["Job", "Scored against", "Clipped to", "#Sites", "#Latest"], trends.map(row)));
  });
}
