// A job's page: its heading and orders, and one of its tabs.

import { follow, isAdmin, send } from "../api.js";
import { action, el, fill, link, pill, quiet, refill } from "../dom.js";
import { isOpen, jobName, progressOf, sentence, when } from "../format.js";
import { files } from "./job-files.js";
import { images } from "./job-images.js";
import { report, verdictPill } from "./job-report.js";
import { results } from "./job-results.js";
import { timeline } from "./job-timeline.js";

const TABS = { results: ["Results", results], timeline: ["Timeline", timeline], images: ["Images", images], report: ["Report", report], files: ["Files and settings", files] };

function orders(job) {
  const order = (label, name, warning) => action(label, () => send("POST", `jobs/${job.id}/${name}`), warning);
  const warning = "End this job after the round under way? It cannot be resumed. What it has trained can still be downloaded.";
  return [
    isOpen(job) && [job.state === "paused" ? order("Resume", "resume") : order("Pause", "pause"), order("Cancel job", "cancel", warning)],
    el("a.button", { href: `#/new/${job.id}` }, "Clone"),
  ];
}

export function job(page, id, tab) {
  tab = Object.hasOwn(TABS, tab) ? tab : "results";
  const [title, actions, summary, body] = [el("h1"), el("div.actions"), el("section.card"), el("div.stack")];
  const tabs = Object.entries(TABS).map(([name, [label]]) => Object.assign(link(`#/job/${id}/${name}`, label), { ariaCurrent: name === tab ? "page" : null }));
  fill(page, el("div.heading", {}, title, actions), summary, el("nav.tabs", { ariaLabel: "Parts of the job" }, tabs), body);
  const drawTab = TABS[tab][1](body, id);
  return follow(() => `jobs/${id}`, (detail) => {
    const { job, protections, checkpoints } = detail;
    document.title = `${jobName(job)} · FedCT`;
    refill(title, [job.state, job.passed], () => [jobName(job), " ", pill(job.state), " ", job.passed !== null && verdictPill(job.passed, "passed its report", "failed its report")]);
    refill(actions, [job.state === "paused", isOpen(job), checkpoints.length > 0], () => [
      isAdmin() && orders(job),
      checkpoints.length > 0 && el("a.button.primary", { href: `api/jobs/${id}/model`, download: "" }, "Download model"),
    ]);
    const facts = [job.best_round !== null && `best round ${job.best_round}`, `method ${job.method}`, job.id, when(job.created_at)];
    fill(
      summary,
      el("div.spread", {}, el("strong", {}, progressOf(job)), el("span.quiet", {}, facts.filter(Boolean).join(" · "))),
      el(`progress.${job.state}`, { max: job.rounds, value: job.round, ariaLabel: "Rounds done" }),
      job.reason && el(`p.notice.${job.state === "failed" ? "error" : "warning"}`, {}, job.state === "failed" ? job.reason : sentence(`${job.state}: ${job.reason}`)),
      quiet(protections.join(" ")),
    );
    return drawTab(detail);
  });
}
