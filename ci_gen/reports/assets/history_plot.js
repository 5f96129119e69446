
// The history's plot of one metric of one job, with a point for each run. history_plots.py writes the data.

const OUTLIER_REACH = 1; // A run that lies further out, in widths of the usual values, would flatten the others.

// How each status is drawn. Runs without a value go in the strip under the plot area.
const RUN_MARKERS = [
  { status: "passed", kind: "run", shape: "dot" },
  { status: "failed", kind: "run bad", shape: "dot" },
  { status: "crashed", kind: "crash", shape: "cross" },
  { status: "cluster fault", kind: "fault", shape: "square" },
];

class TrendPlot extends Plot {
  /**
   * `trend` has the metric's values and shifts. `runs` are the job's, as `expandRuns` returns them.
   * Enter goes to the run `homeRun`, and `onChoose(run)` hears of the user's choices; both are indexes.
   */
  constructor(box, { jobId, trend, runs, goldenUpdates, homeRun, onChoose }) {
    super(box);
    Object.assign(this, { jobId, trend, runs, goldenUpdates, homeRun, onChoose });
    this.values = [...new Float32Array(decodeBase64(trend.values).buffer)]; // NaN where a run has none
    this.markedNode = null;
  }

  /** Put a ring around the runs on a node, or around none for null. */
  markNode(node) {
    if (node === this.markedNode) return;
    this.markedNode = node;
    this.drawnWidth = 0;
  }

  draw() {
    const figure = append(this.box, "figure");
    const caption = append(figure, "figcaption", {}, this.trend.name);
    append(caption, "small", {}, this.jobId);
    const levels = this.trend.shifts.flatMap((shift) => [shift.before, shift.after]);
    const chart = new Chart(figure, {
      xRange: [-0.5, this.runs.length - 0.5],
      yRange: padded(rangeWithoutOutliers(this.values, levels, OUTLIER_REACH)),
      yLabel: this.trend.unit || this.trend.metric,
      formatY: (value) => formatNumber(value, 7),
      description: `${this.trend.name} of ${this.jobId}. The arrow keys choose a run.`,
    });

    const points = this.placeRuns(chart);
    this.drawDates(chart);
    this.drawRuns(chart, points);
    this.drawShifts(chart);
    const goldenTargets = this.drawGoldenUpdates(chart);
    appendLegend(this.box, [chart]);

    const pointsByRun = new Map(points.map((point) => [point.index, point]));
    this.readout = new Readout(this.box, {
      noun: "run",
      count: this.runs.length,
      home: this.homeRun,
      onChoose: this.onChoose,
      describe: (index, output) => {
        this.describe(index, output);
        chart.moveCursor(chart.x(index), pointsByRun.get(index)?.y);
      },
    });
    this.readout.listenTo(chart, [...points, ...goldenTargets]);

    for (const shift of this.trend.shifts) {
      if (shift.bisect) appendCommand(this.box, `bisect ${shift.label}`, shift.bisect);
    }
  }

  /** Return a point for each run that has a value, or that lacks one because it did not pass. */
  placeRuns(chart) {
    const points = [];
    this.runs.forEach((run, index) => {
      const value = this.values[index];
      const hasPassed = run.status === "passed";
      const isOnThisCluster = this.trend.cluster === null || run.cluster === this.trend.cluster;
      if (!isNumber(value) && (hasPassed || !isOnThisCluster)) return;
      points.push({
        index,
        run,
        value,
        x: chart.x(index),
        y: isNumber(value) ? chart.y(value) : chart.noValueY,
        isNotable: !hasPassed || chart.isOffScale(value),
      });
    });
    return points;
  }

  drawDates(chart) {
    const last = this.runs.length - 1;
    chart.xLabel(chart.left, this.runs[0].day, "start");
    if (last > 0) chart.xLabel(chart.right, this.runs[last].day, "end");
    const hasSpaceForMiddle = chart.right - chart.left > 240;
    const middle = Math.floor(last / 2);
    if (last > 1 && hasSpaceForMiddle) chart.xLabel(chart.x(middle), this.runs[middle].day);
  }

  drawRuns(chart, points) {
    const pixelsPerRun = (chart.right - chart.left) / this.runs.length;
    chart.svg.classList.toggle("dense", pixelsPerRun < 5);
    // The arrowheads go first, so that a red run's marker shows on top of its own.
    chart.offScaleMarkers(points);
    for (const { status, kind, shape } of RUN_MARKERS) {
      const withStatus = points.filter((point) => point.run.status === status);
      const isReplacedByArrowhead = (point) => status === "passed" && chart.isOffScale(point.value);
      chart.markers(status, kind, shape, withStatus.filter((point) => !isReplacedByArrowhead(point)));
    }
    if (points.some((point) => !isNumber(point.value))) {
      chart.text(chart.left - 6, chart.noValueY + 4, "no value", "end");
    }
    const onMarkedNode = points.filter((point) => point.run.nodes.includes(this.markedNode));
    chart.markers(`on ${this.markedNode}`, "on-node", "ring", onMarkedNode);
  }

  /** Draw the level between the shifts, and a labelled line at each shift. */
  drawShifts(chart) {
    const { shifts } = this.trend;
    if (!shifts.length) return;
    const xBefore = (run) => chart.x(run - 0.5);

    let levels = `M${chart.left},${chart.y(shifts[0].before)}H${xBefore(shifts[0].run)}`;
    shifts.forEach((shift, index) => {
      const start = xBefore(shift.run);
      const end = xBefore(shifts[index + 1]?.run ?? this.runs.length);
      const startLevel = shift.isGradual ? shift.before : shift.after;
      levels += `M${start},${chart.y(startLevel)}L${end},${chart.y(shift.after)}`;
    });
    chart.path("level", levels);
    chart.addToLegend("level", "level", "line");

    // The newest shift gets its label first, in case they do not all fit.
    for (const shift of [...shifts].reverse()) {
      const tone = shift.isWorse ? "failed" : "passed";
      chart.verticalLine(`shift ${tone}`, xBefore(shift.run));
      chart.topLabel(xBefore(shift.run), shift.label, tone);
      chart.addToLegend(shift.isWorse ? "shift for the worse" : "shift for the better", `shift ${tone}`, "upright");
    }
  }

  /** Mark each golden update before the first run that had it, and return the marks as targets for the pointer. */
  drawGoldenUpdates(chart) {
    const marks = this.goldenUpdates.map((update) => ({
      index: Math.min(update.run, this.runs.length - 1),
      x: chart.x(update.run - 0.5),
      y: chart.bottom - 3,
      isNotable: true,
    }));
    for (const mark of marks) {
      chart.verticalLine("golden-line", mark.x);
      chart.topLabel(mark.x, "golden", "golden-update");
    }
    chart.markers("golden updated", "golden-update", "diamond", marks);
    return marks;
  }

  /** Fill the readout with a run's value, outcome, nodes, links, and any golden update next to it. */
  describe(index, output) {
    const run = this.runs[index];
    const value = this.values[index];
    append(output, "b", {}, isNumber(value) ? withUnit(formatNumber(value, 6), this.trend.unit) : "no value");
    output.append(` on ${run.day}, ${run.outcome} · `);
    if (run.nodes.length) output.append(`${describeNodes(run.nodes)} · `);
    if (/^https?:\/\//.test(run.url)) {
      append(output, "a", { href: run.url, rel: "noreferrer" }, "CI job");
      output.append(" · ");
    }

    const { commit, subject, url } = run.pipeline;
    const shortCommit = commit?.slice(0, 10) ?? "no commit";
    if (url) {
      append(output, "a", { href: url, rel: "noreferrer" }, shortCommit);
    } else {
      append(output, "code", {}, shortCommit);
    }
    output.append(` ${subject}`);

    for (const update of this.goldenUpdates) {
      const isAfterLastRun = update.run === this.runs.length && index === this.runs.length - 1;
      if (update.run !== index && !isAfterLastRun) continue;
      const when = isAfterLastRun ? "after" : "before";
      append(output, "span", { class: "golden-note" }, `Golden updated ${when} this run: ${update.reason}`);
    }
  }
}

function describeNodes(nodes) {
  if (nodes.length <= 4) return nodes.join(", ");
  return `${nodes.slice(0, 3).join(", ")} and ${nodes.length - 3} more nodes`;
}
