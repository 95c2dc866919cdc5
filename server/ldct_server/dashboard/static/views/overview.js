import { follow, isAdmin, session } from "../api.js";
import { card, el, fill, heading, link, pill, quiet, refill } from "../dom.js";
import { isOpen, jobName, progressOf, sentence } from "../format.js";
import { jobTable, newJobButton } from "./jobs.js";

const RECENT_JOBS = 5;

const tile = (href, value, label) => el("a.card.tile", { href }, el("strong", {}, value), el("span.quiet", {}, label));

function concern({ level, text, job }) {
  return el(`p.notice.${level}`, {}, text, " ", job && link(`#/job/${job}`, "Open"));
}

function underWay(job) {
  const title = el("div.spread", {}, el("a.title", { href: `#/job/${job.id}` }, jobName(job)), pill(job.state));
  const bar = el("progress", { max: job.rounds, value: job.round, ariaLabel: "Rounds done" });
  return el("div.row", {}, title, bar, quiet(`${progressOf(job)}. `, sentence(job.reason)));
}

function firstSteps(sites) {
  if (session.is_simulation) return card("Under way", quiet("The simulation is preparing its data."));
  const step = (done, ...words) => el(done ? "li.done" : "li", {}, words);
  const steps = [
    step(sites.length, link("#/sites", "Invite each hospital"), ", and send it its invitation privately."),
    step(sites.some((site) => site.online), "It runs ", el("code", {}, "fedct site join"), " and ", el("code", {}, "fedct site start"), "."),
    step(false, isAdmin() ? link("#/new", "Create a job") : "An admin creates a job", ". Each site then approves it."),
  ];
  return card("Getting started", el("ol", {}, steps));
}

export function overview(page) {
  const parts = { tiles: el("div.tiles"), concerns: card(), open: el("div"), recent: el("div") };
  fill(page, heading("Overview", newJobButton()), Object.values(parts));
  return follow(() => "status", ({ jobs, sites, concerns }) => {
    // A simulation's link leads on to its one job.
    if (session.is_simulation && !location.hash && jobs.length === 1) return location.replace(`#/job/${jobs[0].id}`);
    const open = jobs.filter(isOpen);
    const recent = jobs.filter((job) => !isOpen(job)).slice(-RECENT_JOBS).reverse();
    const figures = [`${sites.filter((site) => site.online).length} of ${sites.length}`, open.length, jobs.filter((job) => job.state === "completed").length];
    refill(parts.tiles, figures, () => [
      tile("#/sites", figures[0], "sites online"),
      tile("#/jobs", figures[1], "running or queued"),
      tile("#/jobs", figures[2], "completed"),
    ]);
    refill(parts.concerns, concerns, () => [el("h2", {}, "Needs a person"), concerns.length ? concerns.map(concern) : quiet("Nothing does.")]);
    refill(parts.open, [open, jobs.length || sites], () =>
      jobs.length ? card("Under way", open.length ? open.map(underWay) : quiet("No job is running.")) : firstSteps(sites));
    refill(parts.recent, recent, () => recent.length > 0 && card("Latest finished", jobTable(recent)));
  });
}
