"use strict";
// Draws one metric twice: its values, and its difference from the reference, where a small change shows.

const HEIGHT = 200;
const MARGIN = { left: 62, right: 10, top: 18, bottom: 22 };
const WIDEST_BAND = 20; // times the largest difference; a wider band would flatten the lines
const SNAP = 4; // pixels
const isNumber = Number.isFinite;

function add(parent, tag, attributes = {}, text = "") {
  const inSvg = tag === "svg" || parent instanceof SVGElement;
  const node = inSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return parent.appendChild(node);
}

function extent(values) {
  const numbers = values.filter(isNumber);
  return numbers.length ? [numbers.reduce((a, b) => Math.min(a, b)), numbers.reduce((a, b) => Math.max(a, b))] : [0, 0];
}

function ticks(low, high, count, least = 0) {
  const rough = (high - low) / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max(least, power * [1, 2, 5, 10].find((factor) => factor * power * 1.3 >= rough));
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step);
}

function figures(value, digits) {
  const rounded = Number(value.toPrecision(digits));
  const size = Math.abs(rounded);
  return size >= 1e6 || (size && size < 1e-4) ? rounded.toExponential().replace("e+", "e") : String(rounded);
}

function rows(series) {
  const fields = ["expected", "offset", "low", "high"].filter((field) => series[field]);
  return series.keys.map((key, index) => ({ key, ...Object.fromEntries(fields.map((f) => [f, series[f][index]])) }));
}

// Steps lie at their number; labels lie side by side.
function keyAxis(plot) {
  const keys = [...new Set([plot.band, ...plot.repeats].flatMap((series) => series.keys))];
  const isSteps = keys.every(isNumber);
  if (isSteps) keys.sort((a, b) => a - b);
  const place = (key) => (isSteps ? key : keys.indexOf(key));
  const [low, high] = extent(keys.map(place));
  const slack = isSteps && low < high ? 0 : 0.5;
  const marks = (count) =>
    isSteps ? ticks(low - slack, high + slack, count, 1) : keys.filter((_, i) => i % Math.ceil((2 * keys.length) / count) === 0);
  const name = (key) => (isSteps ? `step ${key}` : String(key));
  return { keys, isSteps, place, marks, name, low: low - slack, high: high + slack };
}

function valueView() {
  return {
    title: "Values",
    y: (row, offset) => (isNumber(offset) ? (row.expected ?? 0) + offset : null),
    label: (value) => figures(value, 7),
  };
}

function differenceView(plot, reference) {
  const isRelative = plot.repeats.every((repeat) => !repeat.expected.includes(0));
  const scale = (row) => (isRelative ? 100 / Math.abs(row.expected) : 1);
  return {
    title: `Difference from ${reference}`,
    y: (row, offset) => (isNumber(offset) && isNumber(row.expected) ? offset * scale(row) : null),
    label: (value) => (value > 0 ? "+" : "") + figures(value, 3) + (isRelative ? "%" : ""),
    isDifference: true,
  };
}

function drawChart(figure, plot, axis, view) {
  const svg = add(figure, "svg", { role: "img", tabindex: 0, "aria-label": `${view.title}. The arrow keys read each step.` });
  const right = Math.max(figure.clientWidth, 200) - MARGIN.right;
  const bottom = HEIGHT - MARGIN.bottom;
  const overall = plot.overall && rows(plot.overall)[0];
  const golden = rows(plot.band).map((row) => [row.key, isNumber(row.expected) ? view.y(row, 0) : null]);
  const repeats = plot.repeats.map((repeat) => rows(repeat).map((row) => [row.key, view.y(row, row.offset)]));
  const band = rows(plot.band)
    .map((row) => [row.key, plot.bandIsOverall ? overall : row])
    .filter(([, row]) => isNumber(row.low) || isNumber(row.high))
    .map(([key, row]) => [key, view.y(row, row.low), view.y(row, row.high)])
    .filter(([, low, high]) => isNumber(low) || isNumber(high));

  let [low, high] = extent([golden, ...repeats].flat().map(([, y]) => y));
  const edges = band.flatMap(([, ...pair]) => pair);
  const reach = WIDEST_BAND * (high - low) || Infinity;
  [low, high] = extent([low, high, ...edges.filter((edge) => edge > low - reach && edge < high + reach)]);
  const slack = Math.max((high - low) * 0.08, Math.abs(high) * 1e-7) * (low === high ? 1e5 : 1) || 1;
  [low, high] = [low - slack, high + slack];

  const x = (key) => MARGIN.left + ((axis.place(key) - axis.low) / (axis.high - axis.low)) * (right - MARGIN.left);
  const y = (value) => bottom - ((Math.min(Math.max(value, low), high) - low) / (high - low)) * (bottom - MARGIN.top);
  const at = (key, value) => `${x(key).toFixed(1)},${y(value).toFixed(1)}`;
  const isDots = !axis.isSteps || axis.keys.length < 2;
  const line = (points, kind) => {
    const joins = (index) => !isDots && index > 0 && isNumber(points[index - 1][1]);
    const d = points.map(([key, value], i) => (isNumber(value) ? (joins(i) ? `L${at(key, value)}` : `M${at(key, value)}h0`) : ""));
    add(svg, "path", { class: kind + (isDots ? " dots" : ""), d: d.join("") });
  };
  const text = (left, top, words, anchor, kind = "") => add(svg, "text", { x: left, y: top, "text-anchor": anchor, class: kind }, words);

  if (band.length) {
    const bar = ([key, from, to]) => `M${x(key) - 12},${y(from ?? low)}h24V${y(to ?? high)}h-24Z`;
    const outline = [...band.map(([key, , to]) => at(key, to ?? high)), ...band.map(([key, from]) => at(key, from ?? low)).reverse()];
    add(svg, "path", { class: "band", d: isDots ? band.map(bar).join("") : `M${outline.join("L")}Z` });
  }
  for (const value of ticks(low, high, 5)) {
    add(svg, "path", { class: "grid", d: `M${MARGIN.left},${y(value)}H${right}` });
    text(MARGIN.left - 6, y(value) + 4, view.label(value), "end");
  }
  for (const key of axis.marks(Math.floor(right / 80))) text(x(key), HEIGHT - 7, String(key).slice(0, 22), "middle");
  if (axis.isSteps) text(0, HEIGHT - 7, "step", "start");
  plot.repeats.forEach((repeat, index) => line(repeats[index], repeat.failed ? "repeat bad" : "repeat"));
  line(golden, "golden");
  for (const key of new Set(plot.repeats.flatMap(rows).filter((row) => typeof row.offset === "string").map((row) => row.key))) {
    text(x(key), MARGIN.top + 10, "×", "middle", "alarm not-finite");
  }
  if (overall && view.isDifference && isNumber(view.y(overall, overall.offset))) {
    const level = view.y(overall, overall.offset);
    add(svg, "path", { class: "overall", d: `M${MARGIN.left},${y(level)}H${right}` });
    text(right, MARGIN.top - 6, `${plot.overall.label} ${view.label(level)}`, "end", "overall");
  }
  if (axis.keys.includes(plot.firstBad)) {
    const left = x(plot.firstBad);
    const anchor = left < MARGIN.left + 50 ? "start" : left > right - 50 ? "end" : "middle";
    add(svg, "path", { class: "first-bad", d: `M${left},${MARGIN.top - 2}V${bottom}` });
    text(left, MARGIN.top - 6, `first bad: ${axis.name(plot.firstBad)}`, anchor, "alarm");
  }
  const cursor = add(svg, "path", { class: "cursor" });
  return { svg, x, hasBand: band.length > 0, point: (key) => cursor.setAttribute("d", `M${x(key)},${MARGIN.top}V${bottom}`) };
}

function readout(plot, key, axis, difference, reference) {
  const found = plot.repeats.flatMap((repeat) => rows(repeat).filter((row) => row.key === key).map((row) => [repeat.number, row]));
  const words = (row) => {
    if (!isNumber(row.offset)) return row.offset ?? "missing";
    const value = figures((row.expected ?? 0) + row.offset, 7);
    return isNumber(row.expected) ? `${value} (${difference.label(difference.y(row, row.offset))})` : value;
  };
  const alike = new Map();
  for (const [number, row] of found) alike.set(words(row), [...(alike.get(words(row)) ?? []), number]);
  const expected = found.map(([, row]) => row.expected).filter(isNumber).slice(0, 1);
  const parts = [...alike].map(([value, numbers]) => `${repeatNames(plot, numbers)}: ${value}`);
  return [axis.name(key), ...expected.map((value) => `${reference}: ${figures(value, 7)}`), ...parts].join(" · ");
}

function repeatNames(plot, numbers) {
  if (numbers.includes(0)) return "all repeats";
  const isOnly = plot.repeats.length === 1 && numbers[0] === 1;
  return isOnly ? "this run" : `repeat${numbers.length > 1 ? "s" : ""} ${numbers.join(", ")}`;
}

// By pointing, tapping or the arrow keys.
function makeReadable(charts, plot, axis, output, words) {
  const last = axis.keys.length - 1;
  const firstBad = axis.keys.indexOf(plot.firstBad);
  let index = Math.max(firstBad, 0);
  const read = (wanted) => {
    index = Math.min(Math.max(wanted, 0), last);
    charts.forEach((chart) => chart.point(axis.keys[index]));
    output.textContent = words(axis.keys[index]);
    output.classList.add("read");
  };
  for (const { svg, x } of charts) {
    svg.onpointermove = svg.onpointerdown = (event) => {
      const left = event.clientX - svg.getBoundingClientRect().left;
      const distances = axis.keys.map((key) => Math.abs(x(key) - left));
      // In a long series, the first bad step shares its pixel with others.
      read(distances[firstBad] < SNAP ? firstBad : distances.indexOf(Math.min(...distances)));
    };
    svg.onfocus = () => read(index);
    svg.onkeydown = (event) => {
      const moves = { ArrowLeft: index - 1, ArrowRight: index + 1, PageUp: index - 10, PageDown: index + 10, Home: 0, End: last };
      const wanted = event.key === "Enter" ? Math.max(firstBad, 0) : moves[event.key];
      if (wanted === undefined || event.altKey) return;
      event.preventDefault();
      read(wanted);
    };
  }
}

function drawPlots(box, plot) {
  const reference = box.dataset.reference;
  const axis = keyAxis(plot);
  const difference = differenceView(plot, reference);
  const hasReference = plot.band.expected.some(isNumber);
  const views = hasReference ? [valueView(), difference] : [valueView()];
  box.replaceChildren();
  const frames = views.map((view) => add(add(box, "figure"), "figcaption", {}, view.title).parentNode);
  const charts = views.map((view, index) => drawChart(frames[index], plot, axis, view));

  const legend = add(box, "div", { class: "legend" });
  if (hasReference) add(legend, "span", { class: "golden" }, reference);
  if (charts[0].hasBand) add(legend, "span", { class: "band" }, plot.bandIsOverall ? `allowed ${plot.overall.label}` : "allowed");
  for (const failed of [true, false]) {
    const numbers = plot.repeats.filter((repeat) => repeat.failed === failed).map((repeat) => repeat.number);
    if (numbers.length) add(legend, "span", { class: failed ? "bad" : "" }, repeatNames(plot, numbers));
  }
  if (box.querySelector(".not-finite")) add(legend, "span", { class: "cross" }, "NaN or infinite");
  const output = add(legend, "output", { class: "readout" }, "Point, tap or use the arrow keys to read a step.");
  makeReadable(charts, plot, axis, output, (key) => readout(plot, key, axis, difference, reference));
}
