import { follow } from "../api.js";
import { card, el, fill, pill, quiet } from "../dom.js";
import { counted, duration, when } from "../format.js";

const PAGE_ROUNDS = 40;
const PHASES = {
  training: "Training",
  transfer: "Transfer, or a wait for a core",
  busy: "Either, as the site did not say",
  waiting: "Waiting for the others and the sum",
};

function phases(site, wholeSeconds, side) {
  return Object.entries(PHASES).map(([phase, label]) => {
    const seconds = site?.[`${phase}_s`] ?? 0;
    const part = el(`span.phase.${phase}`, { title: `${label}: ${duration(seconds)}` });
    part.style[side] = `${(100 * seconds) / wholeSeconds}%`;
    return part;
  });
}

function lanes(round) {
  const busy = (site) => site.training_s + site.transfer_s + site.busy_s;
  const lane = (site) => [
    el("span.named", {}, el("span.name", {}, site.site), site.site === round.straggler && round.sites.length > 1 && pill("waiting", "slowest")),
    el("div.lane", {}, busy(site) ? phases(site, round.seconds, "width") : el("small", {}, site.absence)),
    el("small.number", {}, busy(site) > 0 && (site.absence || duration(busy(site)))),
  ];
  return [
    el("h2", {}, `Round ${round.number}`),
    quiet(`It began on ${when(round.started_at)}, and took ${duration(round.seconds)}.`),
    round.void && el("p.notice.warning", {}, `The model stayed as it was, since ${round.void}.`),
    el("div.lanes", {}, round.sites.toSorted((first, second) => busy(second) - busy(first)).map(lane)),
  ];
}

function usualStraggler(rounds) {
  const counts = Map.groupBy(rounds.filter((round) => round.sites.length > 1), (round) => round.straggler);
  const [name, slowest] = [...counts].sort((first, second) => second[1].length - first[1].length)[0] ?? [];
  return name ? `${name} was the slowest in ${slowest.length} of these ${counted(rounds.length, "round")}.` : "";
}

export function timeline(body, id) {
  const [strip, detail] = [card(), card()];
  let [until, chosen, latest] = [null, null, 0];
  const update = follow(() => `jobs/${id}/timeline${until ? `?until=${until}` : ""}`, draw);

  function pager(label, last, enabled) {
    const onclick = () => {
      until = last < latest ? last : null;
      return update(true);
    };
    return el("button", { onclick, disabled: !enabled }, label);
  }

  function draw(rounds) {
    detail.hidden = !rounds.length;
    if (!rounds.length) return fill(strip, quiet("No round has finished yet."));
    const shown = rounds.find((round) => round.number === chosen) ?? rounds.at(-1);
    const [first, last, longest] = [rounds[0].number, rounds.at(-1).number, Math.max(...rounds.map((round) => round.seconds))];
    const column = (round) => {
      const onclick = () => {
        chosen = round.number;
        draw(rounds);
        strip.querySelector("[aria-pressed=true]").focus();
      };
      const properties = { onclick, ariaLabel: `Round ${round.number}`, ariaPressed: String(round === shown) };
      return el("button.column", properties, phases(round.sites.find((site) => site.site === round.straggler), longest, "height"));
    };
    const used = Object.entries(PHASES).filter(([phase]) => rounds.some((round) => round.sites.some((site) => site[`${phase}_s`])));
    const pagers = el("div.actions", {}, pager("Earlier", first - 1, first > 1), pager("Later", last + PAGE_ROUNDS, until));
    fill(
      strip,
      el("div.spread", {}, el("h2", {}, `Rounds ${first} to ${last}`), pagers),
      quiet(`Each bar is a round's slowest site; the tallest took ${duration(longest)}. ${usualStraggler(rounds)} Choose a round to see every site.`),
      el("div.columns", {}, rounds.map(column)),
      el("div.key", {}, used.map(([phase, label]) => el("small", {}, el(`span.swatch.${phase}`), label))),
    );
    fill(detail, lanes(shown));
  }

  fill(body, strip, detail);
  return ({ job }) => {
    const isFirst = !latest;
    latest = job.round;
    return update(isFirst || job.state !== "running");
  };
}
