import { card, el, pill, quiet, refill, table } from "../dom.js";

export const verdictPill = (passed, yes = "passed", no = "failed") => pill(passed ? "completed" : "failed", passed ? yes : no);

export function report(body, id) {
  const path = `api/jobs/${id}/report`;
  const checks = (verdict) => {
    const row = (check) => [check.title, check.measured, check.required, verdictPill(check.passed, "pass", "fail")];
    const open = el("a.button.primary", { href: `${path}.html`, target: "_blank" }, "Open the whole report");
    const saved = ["html", "json"].map((kind) => el("a.button", { href: `${path}.${kind}`, download: `${id}-report.${kind}` }, `Download ${kind.toUpperCase()}`));
    return card(
      ["The model ", verdictPill(verdict.passed)],
      quiet("Measured on simulated phantoms, against the job's thresholds. Unless a site overrides it, a PACS route refuses a model that fails."),
      table(["Check", "#Measured", "#Required", "Result"], verdict.checks.map(row)),
      el("div.actions", {}, open, saved),
    );
  };
  const lacking = (job) => (job.state === "completed" ? "There is no report yet. A coordinator makes it within minutes, or its log says why not. A simulation with --no-report has none." : "A job gets its report once it is completed.");
  return ({ job, report: verdict }) =>
    refill(body, [job.state, verdict], () => (verdict && !verdict.fault ? checks(verdict) : card(null, quiet(verdict ? `There is no report. ${verdict.fault}` : lacking(job)))));
}
