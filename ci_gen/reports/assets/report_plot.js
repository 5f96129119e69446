
// The report's plot of one metric. It has two charts: the values, and their difference from the
// reference, in which a small change shows. plots.py writes the data.

const OUTLIER_REACH = 20; // A value or a band that lies further out, in widths of the curves, would flatten them.
const LARGEST_VALUE = 1e100; // plots.py stores larger ones as this
const MEDIAN_REPEAT = 0; // the number of the curve that is the median of all repeats

/** Turn a series' parallel arrays into one { key, expected, offset, low, high } for each step. */
function rowsOf(series) {
  return series.keys.map((key, index) => ({
    key,
    expected: series.expected[index],
    offset: series.offset?.[index], // of the value from `expected`; a word for NaN or infinity
    low: series.low?.[index], // the edges of the band, as offsets too
    high: series.high?.[index],
  }));
}

/** The x axis. Steps lie at their number, and labels lie side by side. */
class KeyAxis {
  constructor(allSeries) {
    this.keys = [...new Set(allSeries.flatMap((series) => series.keys))];
    this.hasSteps = this.keys.every(isNumber);
    if (this.hasSteps) this.keys.sort((a, b) => a - b);
    this.isCurve = this.hasSteps && this.keys.length > 1; // Otherwise the values are drawn as dots.

    const [low, high] = extent(this.keys.map((key) => this.position(key)));
    const padding = this.isCurve ? 0 : 0.5;
    this.range = [low - padding, high + padding];
  }

  position(key) {
    return this.hasSteps ? key : this.keys.indexOf(key);
  }

  describe(key) {
    return this.hasSteps ? `step ${key}` : String(key);
  }

  drawOn(chart) {
    const count = Math.floor(chart.right / 80);
    let labelled;
    if (this.hasSteps) {
      labelled = ticks(this.range[0], this.range[1], count, 1);
      chart.xLabel(0, "step", "start");
    } else {
      const stride = Math.ceil((2 * this.keys.length) / count);
      labelled = this.keys.filter((_, index) => index % stride === 0);
    }
    for (const key of labelled) {
      const x = chart.x(this.position(key));
      const label = shortened(String(key), 22);
      const wouldOverflow = x + (label.length * CHARACTER_WIDTH) / 2 > chart.right + MARGIN.right;
      chart.xLabel(x, label, wouldOverflow ? "end" : "middle");
    }
  }
}

// A scale says what one chart shows. `valueOf(row, offset)` gives a number on it, or null.

function valueScale(data) {
  return {
    title: "Values",
    yLabel: data.unit || data.metric,
    format: (value) => formatNumber(value, 7),
    valueOf: (row, offset) => (isNumber(offset) ? (row.expected ?? 0) + offset : null),
  };
}

function differenceScale(data) {
  const isRelative = data.repeats.every((repeat) => !repeat.expected.includes(0));
  return {
    title: `Difference from ${data.reference}`,
    yLabel: isRelative ? "difference in %" : `difference in ${data.unit || data.metric}`,
    isDifference: true,
    format(value) {
      const sign = value > 0 ? "+" : "";
      return sign + formatNumber(value, 3) + (isRelative ? "%" : "");
    },
    valueOf(row, offset) {
      if (!isNumber(offset) || !isNumber(row.expected)) return null;
      return isRelative ? (offset * 100) / Math.abs(row.expected) : offset;
    },
  };
}

class MetricPlot extends Plot {
  /** `onChoose(key)` is called with the step or label that the user chooses. */
  constructor(box, data, onChoose) {
    super(box);
    this.data = data;
    this.onChoose = onChoose;
    this.axis = new KeyAxis([data.band, ...data.repeats]);
    this.referenceRows = rowsOf(data.band);
    this.overallRow = data.overall && rowsOf(data.overall)[0]; // the median or mean, if that was judged
    this.repeats = data.repeats.map((repeat) => ({ ...repeat, rows: rowsOf(repeat) }));
    this.difference = differenceScale(data);
    this.scales = [valueScale(data)];
    if (data.band.expected.some(isNumber)) this.scales.push(this.difference);
  }

  /** Choose the step or label that an address names, if the plot has it. */
  selectKey(text) {
    const index = this.axis.keys.findIndex((key) => String(key) === text);
    if (index >= 0) this.readout?.select(index);
  }

  draw() {
    // All figures must be in the grid before any is measured.
    const figures = this.scales.map(() => append(this.box, "figure"));
    const charts = this.scales.map((scale, index) => this.drawChart(figures[index], scale));
    appendLegend(this.box, charts);

    const { keys } = this.axis;
    const firstBadIndex = keys.indexOf(this.data.firstBad);
    this.readout = new Readout(this.box, {
      noun: "step",
      count: keys.length,
      home: Math.max(firstBadIndex, 0),
      onChoose: (index) => this.onChoose(keys[index]),
      describe: (index, output) => {
        output.textContent = this.describe(keys[index]);
        for (const chart of charts) chart.moveCursor(this.xOf(chart, keys[index]));
      },
    });
    for (const chart of charts) {
      const targets = keys.map((key, index) => ({ index, x: this.xOf(chart, key), isNotable: index === firstBadIndex }));
      this.readout.listenTo(chart, targets);
    }
  }

  xOf(chart, key) {
    return chart.x(this.axis.position(key));
  }

  drawChart(figure, scale) {
    const toPoint = (row, offset) => ({ key: row.key, value: scale.valueOf(row, offset) });
    const reference = this.referenceRows.map((row) => toPoint(row, isNumber(row.expected) ? 0 : null));
    const curves = this.repeats.map((repeat) => repeat.rows.map((row) => toPoint(row, row.offset)));
    const band = this.bandOn(scale);

    append(figure, "figcaption", {}, scale.title);
    const chart = new Chart(figure, {
      xRange: this.axis.range,
      yRange: yRangeOf(reference, curves.flat(), band),
      yLabel: scale.yLabel,
      formatY: scale.format,
      description: `${this.data.metric}: ${scale.title}. The arrow keys read each step.`,
    });
    this.axis.drawOn(chart);
    if (this.scales.length > 1) chart.addToLegend(this.data.reference, "golden", "line");
    this.drawBand(chart, band);
    this.drawRepeats(chart, curves);
    this.drawCurve(chart, "golden", reference);
    chart.offScaleMarkers(curves.flat().map(({ key, value }) => ({ x: this.xOf(chart, key), value })));
    this.drawStepsWithoutValue(chart);
    this.drawFirstBad(chart);
    if (scale.isDifference) this.drawOverall(chart, scale);
    return chart;
  }

  /** Return the allowed { key, low, high } of each step that has a limit. An open side is null. */
  bandOn(scale) {
    const band = [];
    for (const row of this.referenceRows) {
      const limits = this.data.bandIsOverall ? this.overallRow : row;
      const low = scale.valueOf(limits, limits.low);
      const high = scale.valueOf(limits, limits.high);
      if (isNumber(low) || isNumber(high)) band.push({ key: row.key, low, high });
    }
    return band;
  }

  drawBand(chart, band) {
    if (!band.length) return;
    const edges = band.map(({ key, low, high }) => ({
      x: this.xOf(chart, key),
      top: chart.y(high ?? Infinity),
      bottom: chart.y(low ?? -Infinity),
    }));
    if (this.axis.isCurve) {
      const upper = edges.map(({ x, top }) => `${x},${top}`);
      const lower = edges.map(({ x, bottom }) => `${x},${bottom}`).reverse();
      chart.path("band", `M${[...upper, ...lower].join("L")}Z`);
    } else {
      chart.path("band", edges.map(({ x, top, bottom }) => `M${x - 12},${bottom}h24V${top}h-24Z`).join(""));
    }
    chart.addToLegend(this.data.bandIsOverall ? `allowed ${this.data.overall.label}` : "allowed", "band", "area");
    if (band.some(({ low, high }) => chart.isOffScale(low) || chart.isOffScale(high))) {
      chart.svg.previousSibling.append(" (the allowed range goes off the scale)");
    }
  }

  drawRepeats(chart, curves) {
    const kindOf = (failed) => (failed ? "repeat bad" : "repeat");
    // The failed ones are drawn last, so that they lie on top.
    for (const failed of [false, true]) {
      const numbers = [];
      this.repeats.forEach((repeat, index) => {
        if (repeat.failed !== failed) return;
        this.drawCurve(chart, kindOf(failed), curves[index]);
        numbers.push(repeat.number);
      });
      if (numbers.length) chart.addToLegend(this.nameRepeats(numbers), kindOf(failed), "line");
    }
  }

  /** Draw { key, value } points as a line with gaps where there is no value, or as dots. */
  drawCurve(chart, kind, points) {
    let outline = "";
    let continuesLine = false;
    for (const { key, value } of points) {
      if (isNumber(value)) {
        const position = `${this.xOf(chart, key)},${chart.y(value)}`;
        outline += continuesLine ? `L${position}` : `M${position}h0`;
      }
      continuesLine = this.axis.isCurve && isNumber(value);
    }
    chart.path(this.axis.isCurve ? kind : `${kind} dots`, outline);
  }

  /** Mark, under the plot area, the steps that are NaN or infinite, and those that a repeat did not log. */
  drawStepsWithoutValue(chart) {
    const rows = this.repeats.flatMap((repeat) => repeat.rows);
    const markersFor = (isWanted) => {
      const keys = new Set(rows.filter(isWanted).map((row) => row.key));
      return [...keys].map((key) => ({ x: this.xOf(chart, key), y: chart.noValueY }));
    };
    const missingLabel = this.data.crashed ? "no value: the job crashed" : "no value";
    chart.markers(missingLabel, "missing-value", "square", markersFor((row) => row.offset === null));
    chart.markers("NaN or infinite", "not-finite", "cross", markersFor((row) => typeof row.offset === "string"));
  }

  drawFirstBad(chart) {
    const key = this.data.firstBad;
    if (!this.axis.keys.includes(key)) return;
    const x = this.xOf(chart, key);
    chart.verticalLine("first-bad", x);
    chart.topLabel(x, `first bad: ${shortened(this.axis.describe(key), 22)}`, "alarm");
  }

  drawOverall(chart, scale) {
    if (!this.overallRow) return;
    const level = scale.valueOf(this.overallRow, this.overallRow.offset);
    if (!isNumber(level)) return;
    chart.path("overall", `M${chart.left},${chart.y(level)}H${chart.right}`);
    chart.addToLegend(`${this.data.overall.label}: ${scale.format(level)}`, "overall", "line");
  }

  /** Return the readout for a step: the reference's value, and each repeat's. Equal repeats are named together. */
  describe(key) {
    const repeatsByValue = new Map();
    let expected = null;
    for (const repeat of this.repeats) {
      const row = repeat.rows.find((each) => each.key === key);
      if (!row) continue;
      expected ??= row.expected;
      const value = this.describeValue(row);
      if (!repeatsByValue.has(value)) repeatsByValue.set(value, []);
      repeatsByValue.get(value).push(repeat.number);
    }

    const parts = [this.axis.describe(key)];
    if (isNumber(expected)) parts.push(`${this.data.reference}: ${this.formatValue(expected)}`);
    for (const [value, numbers] of repeatsByValue) parts.push(`${this.nameRepeats(numbers)}: ${value}`);
    return parts.join(" · ");
  }

  describeValue(row) {
    if (!isNumber(row.offset)) return row.offset ?? "missing";
    const value = this.formatValue((row.expected ?? 0) + row.offset);
    if (!isNumber(row.expected)) return value;
    return `${value} (${this.difference.format(this.difference.valueOf(row, row.offset))})`;
  }

  formatValue(value) {
    const text = withUnit(formatNumber(value, 7), this.data.unit);
    return Math.abs(value) >= LARGEST_VALUE ? `beyond ${text}` : text;
  }

  nameRepeats(numbers) {
    if (numbers.includes(MEDIAN_REPEAT)) return "median of the repeats";
    if (this.repeats.length === 1 && numbers[0] === 1) return "this run";
    return `${numbers.length > 1 ? "repeats" : "repeat"} ${numbers.join(", ")}`;
  }
}

/** Return a y range that holds the reference, and the measured points and the band unless they lie far out. */
function yRangeOf(reference, measured, band) {
  const valuesOf = (points) => points.map((point) => point.value).filter(isNumber);
  const [low, high] = rangeWithoutOutliers(valuesOf(measured), valuesOf(reference), OUTLIER_REACH);
  const reach = OUTLIER_REACH * (high - low) || Infinity;
  const edges = band.flatMap((limits) => [limits.low, limits.high]).filter(isNumber);
  const nearEdges = edges.filter((edge) => edge > low - reach && edge < high + reach);
  return padded(extent([low, high, ...nearEdges]));
}
