
// Filters the jobs, and draws one when it is opened and again when its width changes.

const trends = [...document.querySelectorAll(".trend")];
const search = document.querySelector("nav input");
const status = document.getElementById("shown");
const pipelines = unpacked(document.body.dataset.pipelines);
const drawnWidth = new Map();

function bytesOf(text) {
  return Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
}

function unpacked(text) {
  return new Response(new Blob([bytesOf(text)]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

const widths = new ResizeObserver(async (entries) => {
  for (const { target: box, contentRect } of entries) {
    if (!contentRect.width || contentRect.width === drawnWidth.get(box)) continue;
    drawnWidth.set(box, contentRect.width);
    const [job, commits] = await Promise.all([unpacked(box.parentNode.dataset.runs), pipelines]);
    box.replaceChildren();
    for (const chart of job.charts) chart.values = [...new Float32Array(bytesOf(chart.values).buffer)];
    const charts = job.charts.filter((chart) => chart.values.some(isNumber));
    const frames = charts.map((chart) => add(add(box, "figure"), "figcaption", {}, chart.name).parentNode);
    charts.forEach((chart, index) => drawTrend(frames[index], chart, job, commits));
  }
});

// One wild run would flatten all others, so it is drawn at the edge.
function valueRange(chart) {
  const sorted = chart.values.filter(isNumber).sort((a, b) => a - b);
  const margin = Math.floor(sorted.length / 50);
  const [low, high] = extent([sorted[margin], sorted.at(-1 - margin), ...chart.shifts.flatMap((shift) => shift.slice(1, 3))]);
  const reach = high - low || Infinity;
  const [least, most] = [Math.max(sorted[0], low - reach), Math.min(sorted.at(-1), high + reach)];
  const slack = Math.max((most - least) * 0.06, least === most ? Math.abs(most) * 0.01 : 0) || 1;
  return [least - slack, most + slack];
}

function drawTrend(figure, chart, job, commits) {
  const svg = add(figure, "svg", { role: "img", tabindex: 0, "aria-label": `${chart.name}. The arrow keys choose a run.` });
  const output = add(figure, "output");
  const [right, bottom, count] = [Math.max(figure.clientWidth, 200) - MARGIN.right, HEIGHT - MARGIN.bottom, chart.values.length];
  const runs = [...chart.values.keys()].filter((run) => isNumber(chart.values[run]));
  const [low, high] = valueRange(chart);
  const x = (run) => MARGIN.left + ((run + 0.5) / count) * (right - MARGIN.left);
  const y = (value) => bottom - ((Math.min(Math.max(value, low), high) - low) / (high - low)) * (bottom - MARGIN.top);
  const text = (left, top, words, anchor, kind = "") => add(svg, "text", { x: left, y: top, "text-anchor": anchor, class: kind }, words);

  for (const value of ticks(low, high, 5)) {
    add(svg, "path", { class: "grid", d: `M${MARGIN.left},${y(value)}H${right}` });
    text(MARGIN.left - 6, y(value) + 4, figures(value, 7), "end");
  }
  text(MARGIN.left, HEIGHT - 7, job.days[0], "start");
  if (count > 2) text(x((count - 1) / 2), HEIGHT - 7, job.days[count >> 1], "middle");
  if (count > 1) text(right, HEIGHT - 7, job.days.at(-1), "end");
  for (const isBad of [false, true]) {
    const dots = runs.filter((run) => run in job.outcomes === isBad).map((run) => `M${x(run).toFixed(1)},${y(chart.values[run]).toFixed(1)}h0`);
    add(svg, "path", { class: isBad ? "run bad" : "run", "stroke-width": count > 100 && !isBad ? 3 : 5, d: dots.join("") });
  }
  let taken = 0; // how far the labels reach
  chart.shifts.forEach(([run, before, after, isWorse, isCertain], index) => {
    const [left, tone] = [x(run - 0.5), isWorse ? "failed" : "passed"];
    const end = x((chart.shifts[index + 1]?.[0] ?? count) - 0.5);
    add(svg, "path", { class: "level", d: `${index ? "" : `M${MARGIN.left},${y(before)}H${left}`}M${left},${y(after)}H${end}` });
    add(svg, "path", { class: `shift ${tone}`, d: `M${left},${MARGIN.top - 2}V${bottom}` });
    const change = `${after > before ? "+" : ""}${(100 * (after / before - 1)).toFixed(1)}%${isCertain ? "" : "?"}`;
    const place = Math.min(Math.max(left, taken + 22), right - 16);
    if (place - left < 30 && place >= taken + 22) taken = (text(place, MARGIN.top - 6, change, "middle", tone), place + 22);
  });

  const ring = add(svg, "circle", { class: "chosen", r: 5 });
  let chosen;
  const show = (run) => {
    const [commit, subject, commitUrl] = commits[job.pipelines[run]];
    const jobUrl = job.urls[run];
    ring.setAttribute("cx", x(run));
    ring.setAttribute("cy", y(chart.values[run]));
    output.replaceChildren();
    add(output, "b", {}, figures(chart.values[run], 6));
    output.append(` on ${job.days[run]}, ${job.outcomes[run] ?? "passed"} · `);
    if (/^https?:\/\//.test(jobUrl)) add(output, "a", { href: jobUrl, rel: "noreferrer" }, "CI job").after(" · ");
    add(output, commitUrl ? "a" : "code", commitUrl ? { href: commitUrl, rel: "noreferrer" } : {}, commit?.slice(0, 10) ?? "no commit");
    output.append(` ${subject}`);
  };
  const choose = (run) => show((chosen = run));
  const nearest = (event) => {
    const distance = (run) => Math.abs(x(run) + svg.getBoundingClientRect().left - event.clientX);
    return runs.reduce((best, next) => (distance(next) < distance(best) ? next : best));
  };
  // A click holds a run, so that the pointer can leave for its links.
  svg.onpointermove = (event) => show(nearest(event));
  svg.onclick = (event) => choose(nearest(event));
  svg.onpointerleave = () => show(chosen);
  svg.onkeydown = (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1, PageUp: -20, PageDown: 20, Home: -count, End: count }[event.key];
    if (!step) return;
    event.preventDefault();
    choose(runs[Math.min(Math.max(runs.indexOf(chosen) + step, 0), runs.length - 1)]);
  };
  choose(chart.shifts.at(-1)?.[0] ?? runs.at(-1));
}

function filter() {
  const words = search.value.toLowerCase().split(/\s+/);
  for (const trend of trends) {
    const text = trend.querySelector(".id").textContent.toLowerCase();
    trend.hidden = !words.every((word) => text.includes(word));
  }
  const shown = trends.filter((trend) => !trend.hidden).length;
  status.textContent = shown < trends.length ? `${shown} of ${trends.length} jobs match.` : "";
}

function openLinked(hash) {
  const id = new URLSearchParams("id=" + hash.slice(1).replace(/[+&]/g, encodeURIComponent)).get("id");
  const trend = trends.find((each) => each.id === id);
  if (trend?.hidden) search.value = "";
  filter();
  if (!trend) return (status.textContent = `${id} is not in this history.`);
  trend.open = true;
  trend.scrollIntoView();
}

document.addEventListener("click", ({ target }) => target.matches(".jobs a") && openLinked(target.hash));
search.addEventListener("input", filter);
addEventListener("pageshow", () => search.value && filter());
addEventListener("hashchange", () => location.hash && openLinked(location.hash));
for (const trend of trends.filter((each) => each.dataset.runs)) {
  trend.addEventListener("toggle", () => widths.observe(trend.querySelector(".plots")), { once: true });
}

document.body.classList.add("live");
if (location.hash) openLinked(location.hash);
else if (trends.length) trends[0].open = true;
