// Putting charts in the place of the pictures, and linking them: they share the times in view and the time pointed at.

const byId = (id) => document.getElementById(id);

class Explorer {
  constructor(page, columns) {
    const described = page.charts.map((chart) => ({ ...chart, layers: chart.layers.map((layer) => withColumns(layer, columns)) }));
    const times = described.flatMap(({ layers }) => layers.map(({ t }) => t));
    const step = Math.min(...times.map((t) => t.step)), [first, last] = extent(...times.map((t) => [t[0], t.at(-1)]));
    const margin = (last - first) / 100 || (page.clock.dated ? DAY : 1);
    this.whole = [first - margin, last + margin];
    this.narrowest = Math.max(10 * step, 1e-14 * Math.abs(last));
    this.clock = new (page.clock.dated ? DateClock : NumberClock)(page.clock, step);
    this.shown = new Bokeh.Models.Range1d({ start: this.whole[0], end: this.whole[1] });
    this.time = null;
    this.charts = [...document.querySelectorAll(".charted")].map((figure, i) => {
      const chart = new (described[i].plane ? PathChart : TimeChart)(figure, described[i], this.clock, this.shown);
      chart.explain(page.coarse);
      return chart;
    });
  }

  async start() {
    document.querySelector("main").className = "live";
    this.charts.find(({ plane }) => plane)?.figure.classList.add("beside");
    const plots = new (Bokeh.require("document").Document)();
    for (const { plot } of this.charts) plots.add_root(plot);
    const views = await Bokeh.embed.add_document_standalone(plots, document.body, this.charts.map(({ holder }) => holder));
    for (const chart of this.charts) chart.show(views.get_one(chart.plot));
    byId("controls").hidden = byId("help").hidden = false;
    this.charts.forEach((chart) => this.follow(chart));
    this.listenToControls();
    this.shown.change.connect(() => this.drawSoon());
    for (const { plot } of this.charts) plot.properties.inner_width.change.connect(() => this.drawSoon());
    this.draw();
  }

  follow(chart) {
    const point = (event) => {
      const place = chart.under(event), time = place ? chart.timeAt(place) : NaN;
      if (Number.isFinite(time) && time !== this.time) this.mark(time);
    };
    chart.holder.addEventListener("pointermove", (event) => event.buttons || point(event));
    chart.holder.addEventListener("pointerdown", (event) => {
      (event.shiftKey ? chart.box : chart.pan).active = true;
    }, { capture: true });
    chart.holder.addEventListener("click", point);
    chart.holder.addEventListener("dblclick", () => this.view(...this.whole));
  }

  listenToControls() {
    const move = (shift, factor) => () => {
      const { start, end } = this.shown, width = end - start;
      const marked = factor < 1 && this.time !== null && start <= this.time && this.time <= end;
      const middle = (marked ? this.time : (start + end) / 2) + shift * width;
      this.view(middle - (factor * width) / 2, middle + (factor * width) / 2);
    };
    const actions = { earlier: move(-0.5, 1), later: move(0.5, 1), closer: move(0, 1 / 3), wider: move(0, 3) };
    actions.all = () => this.view(...this.whole);
    for (const [id, action] of Object.entries(actions)) byId(id).addEventListener("click", action);
    for (const input of [byId("from"), byId("to")]) {
      input.addEventListener("input", () => (input.typing = true));
      input.addEventListener("blur", () => (input.typing = false));
      input.addEventListener("change", () => this.viewTyped(input));
    }
  }

  /** One end that is typed past the other sends that to the end of the log. */
  viewTyped(input) {
    const time = this.clock.read(input.value), { start, end } = this.shown;
    input.typing = false;
    input.ariaInvalid = !Number.isFinite(time);
    if (!Number.isFinite(time)) return;
    if (input.id === "from") this.view(time, time < end ? end : this.whole[1]);
    else this.view(time > start ? start : this.whole[0], time);
  }

  view(start, end) {
    this.shown.setv(this.withinTheLog(start, end));
    this.drawSoon();
  }

  withinTheLog(start, end) {
    const [first, last] = this.whole, width = Math.min(Math.max(end - start, this.narrowest), last - first);
    if (first <= start && end <= last && width === end - start) return { start, end };
    start = Math.max(first, Math.min(start, last - width));
    return { start, end: start + width };
  }

  drawSoon() {
    this.frame ||= requestAnimationFrame(() => this.draw());
  }

  draw() {
    const { start, end } = this.withinTheLog(this.shown.start, this.shown.end);
    this.shown.setv({ start, end });
    this.frame = null;
    for (const chart of this.charts) chart.draw(start, end);
    for (const [input, time] of [[byId("from"), start], [byId("to"), end]]) {
      if (input.typing) continue;
      input.value = this.clock.spell(time, (end - start) / 1000);
      input.ariaInvalid = false;
    }
    this.mark(this.time);
  }

  mark(time) {
    this.time = time;
    byId("moment").textContent = time === null ? "" : `Values at ${this.clock.spell(time)}`;
    for (const chart of this.charts) chart.mark(time);
  }
}

function withColumns(layer, columns) {
  return { ...layer, ...Object.fromEntries(Object.entries(layer.columns).map(([name, place]) => [name, columns[place]])) };
}

const page = JSON.parse(byId("charts").textContent);
const [library, ...columns] = await Promise.all([inflate(byId("library").textContent), ...page.columns.map(unpack)]);
document.head.append(element("script", "", new TextDecoder().decode(library)));
const explorer = new Explorer(page, columns);
await explorer.start();
window.explorer = explorer;  // for the tests, and the console
