import { get } from "../api.js";
import { card, el, fill, quiet } from "../dom.js";

export function images(body, id) {
  const viewer = el("ct-viewer");
  let rounds, shown;

  async function start(job, labels) {
    fill(body, card(null, quiet("Scanning the phantoms…")));
    const scenes = await get(`jobs/${id}/phantoms`);
    const about = ["The coordinator never has a patient's images, so these are built-in phantoms. A site sees its own slices with ", el("code", {}, `fedct site view ${id}`), "."];
    fill(body, card(null, viewer, quiet(about)));
    const best = rounds.indexOf(job.best_round);
    await viewer.show(scenes, labels, (scene, model) => get(`jobs/${id}/phantoms/${scene}/${rounds[model]}`), best < 0 ? undefined : best);
    shown = true;
  }

  return ({ job, checkpoints }) => {
    rounds = checkpoints;
    const labels = rounds.map((round) => `Round ${round}`);
    if (!rounds.length) return fill(body, card(null, quiet("There is no model to show.")));
    return shown ? viewer.setModels(labels) : start(job, labels);
  };
}
