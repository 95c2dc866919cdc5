import { follow, isAdmin } from "../api.js";
import { card, el, fill, heading, link, pill, refill, table } from "../dom.js";
import { jobName, when } from "../format.js";
import { verdictPill } from "./job-report.js";

const MOST_COMPARED = 8;

export const newJobButton = () => isAdmin() && el("a.button.primary", { href: "#/new" }, "New job");

// With `tick`, each row starts with what that makes of its job.
export function jobTable(jobs, tick, empty) {
  const row = (job) => [
    el("span.named", {}, tick?.(job), link(`#/job/${job.id}`, jobName(job))),
    pill(job.state),
    job.passed === null ? null : verdictPill(job.passed),
    `${job.round} / ${job.rounds}`,
    job.best_round,
    job.method,
    job.round ? (job.secure_aggregation ? "on" : "off") : null,
    when(job.created_at),
  ];
  return table(["Job", "State", "Report", "#Round", "#Best", "Method", "Secure aggregation", "Created"], jobs.map(row), empty);
}

export function jobs(page) {
  const chosen = new Set();
  const [list, search] = [el("div"), el("input.search", { type: "search", placeholder: "Filter by name, state or method", ariaLabel: "Filter" })];
  const compare = el("button", { disabled: true, title: `Tick 2 to ${MOST_COMPARED} jobs` }, "Compare");
  compare.onclick = () => (location.hash = `#/compare/${[...chosen].join("/")}`);
  const tick = (job) => {
    const onchange = ({ target }) => {
      chosen[target.checked ? "add" : "delete"](job.id);
      compare.disabled = chosen.size < 2 || chosen.size > MOST_COMPARED;
    };
    return el("input", { type: "checkbox", checked: chosen.has(job.id), onchange, ariaLabel: `Compare ${jobName(job)}` });
  };
  let all = [];
  const draw = () => {
    const wanted = search.value.trim().toLowerCase();
    const shown = all.filter((job) => [job.name, job.id, job.state, job.method].join(" ").toLowerCase().includes(wanted));
    refill(list, shown, () => jobTable(shown, tick, all.length ? "No job matches." : "No jobs yet."));
  };
  search.oninput = draw;
  fill(page, heading("Jobs", compare, newJobButton()), card(null, search, list));
  return follow(() => "status", (status) => {
    all = status.jobs.reverse();
    draw();
  });
}
