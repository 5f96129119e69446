
// The parts of a plot that both pages use: the chart with its axes, the legend, and the readout.

const CHART_HEIGHT = 214;
const MARGIN = { top: 20, right: 10, bottom: 38 };
const CHARACTER_WIDTH = 6.6; // of a chart's text, in pixels
const isNumber = Number.isFinite;

// SVG paths of the markers and of the legend's samples, around the point (x, y).
const SHAPES = {
  dot: (x, y) => `M${x},${y}h0`,
  cross: (x, y) => `M${x - 4},${y - 4}l8,8m0,-8l-8,8`,
  square: (x, y) => `M${x - 3.5},${y - 3.5}h7v7h-7Z`,
  diamond: (x, y) => `M${x},${y - 5}l5,5l-5,5l-5,-5Z`,
  ring: (x, y) => `M${x - 5},${y}a5,5 0 1 0 10,0a5,5 0 1 0 -10,0`,
  up: (x, y) => `M${x},${y - 5}l5,9h-10Z`,
  down: (x, y) => `M${x},${y + 5}l5,-9h-10Z`,
  line: (x, y) => `M${x - 9},${y}h18`,
  upright: (x, y) => `M${x},${y - 6}v12`,
  area: (x, y) => `M${x - 9},${y - 5}h18v10h-18Z`,
};

// Numbers

function clamp(value, low, high) {
  return Math.min(Math.max(value, low), high);
}

/** Return the lowest and the highest of the values that are numbers, or [0, 0] if none is. */
function extent(values) {
  const numbers = values.filter(isNumber);
  if (!numbers.length) return [0, 0];
  // Spreading a long array into Math.min would overflow the stack.
  return [numbers.reduce((a, b) => Math.min(a, b)), numbers.reduce((a, b) => Math.max(a, b))];
}

/**
 * Return the range for a y axis, leaving out wild values that would flatten all the others.
 *
 * The core of the range has `required` and all but the outer 2% of `values`. A value that lies
 * further outside that core than `reach` times its width is off the scale.
 */
function rangeWithoutOutliers(values, required, reach) {
  const sorted = values.filter(isNumber).sort((a, b) => a - b);
  const trimmed = Math.floor(sorted.length / 50);
  const [low, high] = extent([sorted[trimmed], sorted.at(-1 - trimmed), ...required]);
  const limit = reach * (high - low) || Infinity;
  const onScale = sorted.filter((value) => value >= low - limit && value <= high + limit);
  return extent([low, high, onScale[0], onScale.at(-1)]);
}

/** Return a range with some space at both ends. One without a width gets 1% on each side. */
function padded([low, high]) {
  let padding = Math.max((high - low) * 0.08, Math.abs(high) * 1e-7);
  if (low === high) padding = Math.abs(high) * 0.01 || 1;
  return [low - padding, high + padding];
}

/** Return about `count` round numbers from `low` to `high`, at least `minStep` apart. */
function ticks(low, high, count, minStep = 0) {
  const roughStep = (high - low) / count;
  const power = 10 ** Math.floor(Math.log10(roughStep));
  const factor = [1, 2, 5, 10].find((candidate) => candidate * power * 1.3 >= roughStep);
  const step = Math.max(minStep, power * factor);
  const first = Math.ceil(low / step);
  const length = Math.floor(high / step) - first + 1;
  return Array.from({ length }, (_, index) => (first + index) * step);
}

/** Round a number to that many significant digits. A very large or small one gets an exponent. */
function formatNumber(value, digits) {
  const rounded = Number(value.toPrecision(digits));
  const size = Math.abs(rounded);
  if (size >= 1e6 || (size > 0 && size < 1e-4)) return rounded.toExponential().replace("e+", "e");
  return String(rounded);
}

function withUnit(text, unit) {
  return unit ? `${text} ${unit}` : text;
}

function shortened(text, length) {
  return text.length <= length ? text : `${text.slice(0, length - 1)}…`;
}

// The chart

/**
 * An SVG chart with a y axis. Under its plot area is a strip for runs or steps that have no value.
 *
 * `x()` and `y()` convert data to pixels. All the drawing methods take pixels.
 */
class Chart {
  constructor(figure, { xRange, yRange, yLabel, formatY, description }) {
    this.svg = append(figure, "svg", { class: "chart", role: "img", tabindex: 0, "aria-label": description });
    this.xRange = xRange;
    this.yRange = yRange;
    this.formatY = formatY;
    this.yTicks = ticks(yRange[0], yRange[1], 5);

    const longestTick = Math.max(6, ...this.yTicks.map((value) => formatY(value).length));
    this.left = Math.round(28 + longestTick * CHARACTER_WIDTH);
    this.right = Math.max(figure.clientWidth, 200) - MARGIN.right;
    this.top = MARGIN.top;
    this.bottom = CHART_HEIGHT - MARGIN.bottom;
    this.noValueY = this.bottom + 10;

    this.topLabels = []; // the [left, right] of each label above the plot area
    this.legend = new Map(); // what has been drawn: label -> { kind, shape }
    this.drawYAxis(yLabel);
  }

  x(value) {
    const [low, high] = this.xRange;
    return roundPixel(this.left + ((value - low) / (high - low)) * (this.right - this.left));
  }

  /** Return a value's height. One that is off the scale lies on the edge. */
  y(value) {
    const [low, high] = this.yRange;
    return roundPixel(this.bottom - ((clamp(value, low, high) - low) / (high - low)) * (this.bottom - this.top));
  }

  isOffScale(value) {
    return isNumber(value) && (value < this.yRange[0] || value > this.yRange[1]);
  }

  /** Draw a path. `kind` is its CSS class. */
  path(kind, outline) {
    return append(this.svg, "path", { class: kind, d: outline });
  }

  text(x, y, words, anchor, kind = "") {
    return append(this.svg, "text", { x, y, "text-anchor": anchor, class: kind }, words);
  }

  addToLegend(label, kind, shape) {
    this.legend.set(label, { kind, shape });
  }

  /** Draw a marker of one of the SHAPES at each { x, y }, and list it in the legend if there is any. */
  markers(label, kind, shape, points) {
    if (!points.length) return;
    this.path(kind, points.map(({ x, y }) => SHAPES[shape](x, y)).join(""));
    this.addToLegend(label, kind, shape);
  }

  /** Draw an arrowhead on the edge for each { x, value } that is off the scale, and a few of the values. */
  offScaleMarkers(points) {
    const offScale = points.filter((point) => this.isOffScale(point.value));
    for (const { x, value } of offScale) {
      const shape = value > this.yRange[1] ? "up" : "down";
      this.markers("off the scale", "off-scale", shape, [{ x, y: this.y(value) }]);
    }
    if (offScale.length > 3) return;
    for (const { x, value } of offScale) {
      const isOnLeft = x < (this.left + this.right) / 2;
      const label = this.formatY(Number(value.toPrecision(4)));
      this.text(isOnLeft ? x + 8 : x - 8, this.y(value) + 4, label, isOnLeft ? "start" : "end", "off-scale");
    }
  }

  verticalLine(kind, x) {
    return this.path(kind, `M${x},${this.top - 2}V${this.bottom}`);
  }

  /** Write a label above the plot area, unless it would cover an earlier one. */
  topLabel(x, words, kind) {
    const halfWidth = (words.length * CHARACTER_WIDTH) / 2 + 3;
    const centre = clamp(x, halfWidth, this.right - halfWidth + MARGIN.right);
    const [left, right] = [centre - halfWidth, centre + halfWidth];
    if (this.topLabels.some(([otherLeft, otherRight]) => left < otherRight && right > otherLeft)) return;
    this.topLabels.push([left, right]);
    this.text(centre, this.top - 8, words, "middle", kind);
  }

  xLabel(x, words, anchor = "middle") {
    this.text(x, CHART_HEIGHT - 9, words, anchor);
  }

  /** Move the cursor to `x`, with a ring at `y` if that is given. */
  moveCursor(x, y) {
    this.cursor ??= this.path("cursor", "");
    let outline = `M${x},${this.top}V${this.bottom}`;
    if (isNumber(y)) outline += SHAPES.ring(x, y);
    this.cursor.setAttribute("d", outline);
  }

  drawYAxis(label) {
    for (const value of this.yTicks) {
      this.path("grid", `M${this.left},${this.y(value)}H${this.right}`);
      this.text(this.left - 6, this.y(value) + 4, this.formatY(value), "end");
    }
    const text = this.text(0, 0, shortened(label, 28), "middle", "axis-label");
    text.setAttribute("transform", `translate(10,${(this.top + this.bottom) / 2}) rotate(-90)`);
  }
}

function roundPixel(position) {
  return Math.round(position * 10) / 10;
}

/** Append one legend for all that the charts have drawn. */
function appendLegend(parent, charts) {
  const legend = append(parent, "p", { class: "legend" });
  const entries = new Map(charts.flatMap((chart) => [...chart.legend]));
  for (const [label, { kind, shape }] of entries) {
    const entry = append(legend, "span");
    const sample = append(entry, "svg", { viewBox: "0 0 20 14", "aria-hidden": "true" });
    append(sample, "path", { class: kind, d: SHAPES[shape](10, 7) });
    entry.append(label);
  }
}

// Reading points

/**
 * Return the target that a pointer event means. Each has an `x`, and may have a `y` and be `isNotable`.
 *
 * A notable target, such as a red point, wins over plain ones that are slightly nearer: in a long
 * series, its marker covers them. Far from all targets, only the horizontal distance counts.
 */
function targetAt(event, chart, targets) {
  const box = chart.svg.getBoundingClientRect();
  const pointerX = event.clientX - box.left;
  const pointerY = event.clientY - box.top;
  const advantage = event.pointerType === "touch" ? 10 : 4;

  const horizontalDistance = (target) => Math.abs(target.x - pointerX);
  const distance = (target) => {
    const straight = Math.hypot(target.x - pointerX, (target.y ?? pointerY) - pointerY);
    return target.isNotable ? straight - advantage : straight;
  };
  const nearestBy = (measure) => targets.reduce((best, next) => (measure(next) < measure(best) ? next : best));

  const nearest = nearestBy(distance);
  if (distance(nearest) <= advantage) return nearest;
  return nearestBy(horizontalDistance);
}

/**
 * The text under a plot that describes one of its points, which are numbered from 0.
 *
 * Pointing previews a point. A click, a tap, a key or a button chooses it, so that the
 * pointer can leave the chart for the readout's links.
 */
class Readout {
  /**
   * `describe(index, output)` fills the output and moves the charts' cursors. `onChoose(index)` hears
   * of the user's choices. Enter goes back to the point `home`. `noun` is "step" or "run".
   */
  constructor(parent, { noun, count, home, describe, onChoose }) {
    Object.assign(this, { count, home, describe, onChoose });
    this.chosen = home;
    this.element = append(parent, "div", { class: "readout" });
    this.output = append(this.element, "output");
    // A finger cannot hit one point of hundreds. The keyboard has the arrow keys, and skips these.
    const previous = append(this.element, "button", { "aria-label": `Previous ${noun}`, tabindex: -1 }, "‹");
    const next = append(this.element, "button", { "aria-label": `Next ${noun}`, tabindex: -1 }, "›");
    previous.onclick = () => this.choose(this.chosen - 1);
    next.onclick = () => this.choose(this.chosen + 1);
  }

  /** Let the user choose points on a chart. Each target has an `index`, and is as `targetAt` takes it. */
  listenTo(chart, targets) {
    chart.svg.onpointermove = (event) => this.preview(targetAt(event, chart, targets).index);
    chart.svg.onpointerleave = () => this.preview(this.chosen);
    chart.svg.onpointerup = (event) => {
      if (event.button !== 0) return;
      this.choose(targetAt(event, chart, targets).index);
      if (event.pointerType === "touch") this.element.scrollIntoView({ block: "nearest" });
    };
    chart.svg.onkeydown = (event) => this.handleKey(event);
  }

  /** Make a point the chosen one without the user's doing, so a screen reader stays silent. */
  select(index) {
    this.output.setAttribute("aria-live", "off");
    this.chosen = index;
    this.preview(index);
  }

  choose(index) {
    this.chosen = clamp(index, 0, this.count - 1);
    this.output.setAttribute("aria-live", "polite");
    this.preview(this.chosen);
    this.onChoose(this.chosen);
  }

  preview(index) {
    this.output.replaceChildren();
    this.describe(index, this.output);
  }

  handleKey(event) {
    if (event.altKey || event.ctrlKey || event.metaKey) return; // These are the browser's, as Alt+Left is Back.
    const destinations = {
      ArrowLeft: this.chosen - 1,
      ArrowRight: this.chosen + 1,
      PageUp: this.chosen - 10,
      PageDown: this.chosen + 10,
      Home: 0,
      End: this.count - 1,
      Enter: this.home,
    };
    if (!(event.key in destinations)) return;
    event.preventDefault();
    this.choose(destinations[event.key]);
  }
}

// Drawing at the right width

/** A plot that fills an element. It is drawn when that first has a width, and again when the width changes. */
class Plot {
  /** A subclass has a method `draw()`, which appends to `this.box` and sets `this.readout`. */
  constructor(box) {
    this.box = box;
    this.drawnWidth = 0;
    this.readout = null;
    // Drawing changes the box's height, which an observer's callback must not do itself.
    new ResizeObserver(() => requestAnimationFrame(() => this.drawIfNeeded())).observe(box);
  }

  drawIfNeeded() {
    const width = this.box.clientWidth;
    if (!width || width === this.drawnWidth) return;
    this.drawnWidth = width;
    const chosen = this.readout?.chosen;
    const hadFocus = this.box.contains(document.activeElement);
    this.box.replaceChildren();
    this.draw();
    this.readout.select(chosen ?? this.readout.home);
    if (hadFocus) this.box.querySelector(".chart").focus({ preventScroll: true });
  }
}
