// Lines by round.

import { el } from "./dom.js";

const COLOURS = ["#2f7ed8", "#e07b1a", "#1f9e6e", "#c2529c", "#8767d8", "#b39b00", "#17a2b8", "#d84a44"];
const HEIGHT = 230;
const STEPS = [1, 2, 5, 10, 20, 50, 100, 200, 500, 1e3, 2e3, 5e3, 1e4, 2e4, 5e4];

const themed = (name) => () => getComputedStyle(document.body).getPropertyValue(name);

const inShort = (value, digits) => (Math.abs(value) >= 1e6 ? value.toExponential(1) : (value?.toFixed(digits) ?? "–"));
const tickLabels = (plot, ticks) => ticks.map((tick) => (Math.abs(tick) >= 1e5 ? tick.toExponential(1) : Number(tick.toFixed(4))));

export const colourOf = (index) => COLOURS[index] ?? `hsl(${(index * 137.5) % 360} 55% 52%)`;

export class Chart {
  element = el("div.chart");

  constructor(digits) {
    this.digits = digits;
    new ResizeObserver(() => this.plot?.setSize({ width: this.element.clientWidth, height: HEIGHT })).observe(this.element);
  }

  // A line is { name, values, level }, where `level` is drawn dashed in the same colour.
  show(rounds, lastRound, lines) {
    const levels = lines.map(({ level }) => rounds.map(() => level ?? null));
    const data = [rounds, ...lines.map((line) => line.values), ...levels];
    const key = JSON.stringify([lastRound, lines.map((line) => line.name)]);
    if (key === this.key) return this.plot.setData(data);
    this.key = key;
    this.plot?.destroy();
    const axis = { stroke: themed("--quiet"), grid: { stroke: themed("--line"), width: 1 }, ticks: { show: false } };
    const value = (plot, hovered, index, cursor) =>
      inShort(cursor === null ? plot.data[index].findLast((one) => one != null) : hovered, index ? this.digits : 0);
    const width = lines.length > COLOURS.length ? 1 : 2;
    const series = [
      { label: "Round", value },
      ...lines.map(({ name, spanGaps }, at) => ({ label: name, value, spanGaps, stroke: colourOf(at), width })),
      ...lines.map((_, at) => ({ class: "level", stroke: colourOf(at), width: 1, dash: [5, 5], points: { show: false } })),
    ];
    const hideLevel = (plot, index, { show }) => {
      if (show !== undefined && index > 0 && index <= lines.length) plot.setSeries(index + lines.length, { show });
    };
    const options = {
      width: this.element.clientWidth,
      height: HEIGHT,
      scales: { x: { time: false, range: [0, lastRound] } },
      axes: [{ ...axis, incrs: STEPS, size: 30 }, { ...axis, values: tickLabels, size: 58 }],
      cursor: { drag: { x: false }, focus: { prox: 12 } },
      focus: { alpha: 0.3 },
      hooks: { setSeries: [hideLevel] },
      series,
    };
    this.plot = new uPlot(options, data, this.element);
  }
}
