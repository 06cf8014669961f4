// Drawing one chart with BokehJS. Users' text goes in only as `textContent`, or as a tick's plain label.
//
// A chart's options: `plane`, the names of its two axes if time is not one, and `metres` if both are in that unit; `unit`;
// `logarithmic`; `symbols`, which the values 0, 1, ... stand for; `within`, values always in view; `usual`, the reach of a
// grey band around 0; `still`, to keep the picture too. A layer's: `bounds` on its band; `turn`, if it wraps; `ahead`, for
// a forecast; `ordinary`, below which a dot is no extreme; `finest`, the last digit to show; `silent`, to show no values.

const REACH = 1.959963984540054, ELLIPSE_REACH = 2.447746830680816;  // sds that hold 95%, on a line and in a plane
const WIDEST_BAND = 10;  // times the median width of a band. Wider parts do not set the scale
const MARGIN = 0.06, PATH_SPANS = 1500, VALUE_TICKS = 4;
const MOST_ASPECT = 20;  // of a path whose axes are taken to be in one unit
const SIGNS = { line: "━", band: "▇", shade: "▇", dots: "●", crosses: "✕", text: "" };

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

const picked = (values, rows) => rows.map((row) => values[row]);

/** Bokeh's own tool zooms by how often a pinch reports, not by how far it goes. In this one the chart follows the fingers. */
function wheelAndPinch(options) {
  class Tool extends Bokeh.Models.WheelZoomTool {}
  Tool.prototype.default_view = class extends Bokeh.Models.WheelZoomTool.prototype.default_view {
    _pinch_start() {
      this.scale = 1;
    }

    _pinch({ sx, sy, scale }) {
      this.zoom(sx, sy, (1 - this.scale / scale) / this.model.speed);
      this.scale = scale;
    }
  };
  return new Tool(options);
}

class Chart {
  constructor(figure, options, clock, xRange, xAxis) {
    const { Models } = Bokeh;
    Object.assign(this, options, { figure, clock, xRange, yRange: new Models.Range1d({ start: 1, end: 2 }) });
    const dimensions = this.plane ? "both" : "width";
    this.pan = new Models.PanTool({ dimensions });
    this.box = new Models.BoxZoomTool({ dimensions, match_aspect: Boolean(this.plane) });
    const wheel = wheelAndPinch({ dimensions, modifiers: { ctrl: true }, maintain_focus: false, speed: 1 / 300 });
    this.plot = new Models.Plot({
      x_range: xRange,
      y_range: this.yRange,
      y_scale: this.logarithmic ? new Models.LogScale() : new Models.LinearScale(),
      toolbar: new Models.Toolbar({ tools: [this.pan, this.box, wheel], active_drag: this.pan, active_scroll: wheel }),
      toolbar_location: null,
      context_menu: null,
      sizing_mode: "stretch_both",
      min_border_left: innerWidth < NARROW ? 44 : 68,
      min_border_right: 16,
      outline_line_color: null,
      lod_threshold: null,
    });
    this.addAxis(xAxis, "below", 0);
    this.addAxis(this.valueAxis(), "left", 1);
    this.values = element("div", "values");
    this.holder = element("div", "plot");
    this.note = element("p", "note");
    figure.querySelector("picture").before(this.values, this.holder, this.note);
  }

  valueAxis() {
    if (this.logarithmic) return new Bokeh.Models.LogAxis({ formatter: formatter((ticks) => ticks.map((tick) => spelt(tick))) });
    if (!this.symbols) return numberAxis(VALUE_TICKS);
    return numberAxis(VALUE_TICKS, true, (ticks) => ticks.map((tick) => this.symbols[tick]?.slice(0, 12) ?? ""));
  }

  addAxis(axis, side, dimension) {
    axis.setv({ minor_tick_line_color: null, axis_line_color: "#57606a", major_tick_in: 0, major_label_text_font: "system-ui" });
    this.plot.add_layout(axis, side);
    this.plot.add_layout(new Bokeh.Models.Grid({ dimension, ticker: axis.ticker, grid_line_color: "#e6e8eb" }));
  }

  /** Add an empty glyph, and return its source. */
  addGlyph(kind, looks) {
    const source = new Bokeh.Models.ColumnDataSource({ data: { x: [], y: [], marker: [] } });
    this.plot.add_glyph(new Bokeh.Models[kind]({ x: { field: "x" }, y: { field: "y" }, ...looks }), source);
    return source;
  }

  addMarks({ kind, colour, ahead, t }) {
    if (kind === "line") return this.addGlyph("Line", { line_color: colour, line_width: 1.5, line_dash: ahead ? [5, 3] : [] });
    if (kind === "dots") return this.addGlyph("Scatter", { size: t.length > 100 ? 4 : 6, fill_color: colour, fill_alpha: 0.6, line_color: null });
    if (kind !== "crosses") return undefined;
    return this.addGlyph("Scatter", { marker: { field: "marker" }, size: 7, line_color: colour, fill_color: colour, line_width: 1.5 });
  }

  /** Take the picture's place, once Bokeh has made the plot's view. */
  show(view) {
    this.view = view;
    view.canvas_view.events_el.style.touchAction = "pan-y";  // a finger still scrolls the page
    this.figure.querySelector("picture").hidden = !this.still;
  }

  /** The pointer's place in the chart's own units, if it is between the axes. */
  under({ clientX, clientY }) {
    const { left, top } = this.holder.getBoundingClientRect(), { bbox, x_scale, y_scale } = this.view.frame;
    const [x, y] = [clientX - left, clientY - top];
    return bbox.contains(x, y) ? [x_scale.invert(x), y_scale.invert(y)] : null;
  }

  /** The row of a layer that speaks for a time: its own, or else the nearest one of a line or of merged rows. */
  rowAt({ t, kind, span, target }, time) {
    const row = nearestRow(t, time), after = countBefore(t, time);
    const between = after > 0 && after < t.length && target?.[after - 1] === target?.[after];
    return t[row] === time || (between && (span > 1 || kind === "line") && kind !== "crosses") ? row : undefined;
  }

  /** The legend, with each layer's values at a time. */
  showValues(time) {
    const entries = new Map();
    for (const layer of this.layers) {
      const row = time === null || layer.silent ? undefined : this.rowAt(layer, time);
      let text = row === undefined ? "" : this.spellRow(layer, row);
      if (text && layer.t[row] !== time) text += ` at ${this.clock.spell(layer.t[row])}`;
      const label = layer.target ? `${layer.label} ${layer.target[row]}` : layer.label;
      if (!text && (entries.has(label) || layer.kind === "text" || layer.target)) continue;
      const sign = element("i", "", SIGNS[layer.kind]);
      sign.style.color = layer.colour;
      entries.set(label, element("span", "", sign, label, element("b", "", text)));
    }
    this.values.replaceChildren(...entries.values());
    this.values.style.minHeight = `${this.values.offsetHeight}px`;  // so that the chart does not jump back and forth
  }

  spellRow({ kind, x, x_sd, y, sd, low, high, finest = 0 }, row) {
    if (Number.isNaN((y ?? low)[row])) return "";
    if (kind === "shade") return y[row] ? "yes" : "no";
    if (kind === "band") {
      const step = Math.max(low.step, (high[row] - low[row]) / 100 || 0);
      return `${spelt(low[row], step)} to ${spelt(high[row], step)}`;
    }
    if (this.symbols) return this.symbols[y[row]];
    const one = (values, sds) => (sds ? plusMinus(values[row], sds[row], values.step) : spelt(values[row], Math.max(values.step, finest)));
    return x ? `${one(x, x_sd)}, ${one(y, sd)}` : one(y, sd);
  }

  /** Say what the axes are, and what was given up to keep the page small. */
  explain(coarse) {
    const merged = this.layers.filter(({ span }) => span > 1), notes = [this.axes];
    const steps = this.layers.filter(({ kind }) => kind !== "text" && kind !== "shade").map(({ y, low }) => (y ?? low).step);
    if (merged.length) {
      const which = [...new Set(merged.map(({ label }) => label))].join("; "), span = Math.max(...merged.map(({ span }) => span));
      const { ordinary } = merged[0], held = ordinary ? `two at even steps, and the extremes beyond ±${ordinary}` : "the lowest and the highest";
      notes.push(`Spans, not rows (${which}): of each ${span} rows, the page holds ${held}.`);
    }
    if (coarse && Math.max(...steps) > 0) notes.push(`Rounded to ${Math.max(...steps)} or finer.`);
    this.note.textContent = notes.join(" ");
  }
}

/** Values over time. The scale follows what is in view. */
class TimeChart extends Chart {
  constructor(figure, options, clock, shown) {
    super(figure, options, clock, shown, clock.axis());
    if (this.usual) this.usualBand = this.addGlyph("Patch", { fill_color: "#4d5560", fill_alpha: 0.12, line_color: null });
    for (const layer of this.layers) {
      const { kind, colour, y, sd, t } = layer, [least, most] = layer.bounds ?? [];
      if (sd) layer.low = y.map((mean, row) => Math.max(mean - REACH * sd[row], least ?? -Infinity));
      if (sd) layer.high = y.map((mean, row) => Math.min(mean + REACH * sd[row], most ?? Infinity));
      const looks = { fill_color: colour, fill_alpha: kind === "line" ? 0.22 : 0.15, line_color: t.length > 1 ? null : colour };
      if (layer.low || kind === "shade") layer.area = this.addGlyph("Patch", looks);
    }
    for (const kind of ["dots", "line", "crosses"]) {
      for (const layer of this.layers) if (layer.kind === kind) layer.marks = this.addMarks(layer);
    }
    this.rule = element("div", "rule");
    this.holder.append(this.rule);
    this.axes = `Across: ${clock.name}.${this.unit ? ` Up: ${this.unit}.` : ""}`;
  }

  draw(start, end) {
    const spans = Math.ceil(this.holder.clientWidth / 2) || 1;
    for (const layer of this.layers) {
      const columns = [layer.y, layer.low, layer.high].filter(Boolean);
      if (layer.kind === "dots") layer.rows = dotsToDraw(layer, start, end, spans);
      else layer.rows = rowsToDraw(layer.t, columns, start, end, spans, layer.kind !== "crosses");
    }
    const [bottom, top] = this.scale(start, end);
    this.yRange.setv({ start: bottom, end: top });
    if (this.usual) this.usualBand.data = { x: [start, end, end, start], y: [-1, -1, 1, 1].map((side) => side * this.usual) };
    for (const layer of this.layers) {
      const { kind, t, y, low, high, rows } = layer;
      if (kind === "shade") layer.area.data = outline([rows], t, () => bottom, (row) => (y[row] ? top : bottom));
      else if (low) layer.area.data = outline(runs(layer), t, (row) => low[row], (row) => high[row]);
      if (kind === "line") layer.marks.data = line(runs(layer), t, y);
      if (kind === "dots") layer.marks.data = { x: picked(t, rows), y: picked(y, rows) };
      if (kind === "crosses") layer.marks.data = crosses(picked(t, rows), picked(y, rows), bottom, top);
    }
  }

  /** Neither a vague first estimate nor a wild rejected reading may flatten the rest. */
  scale(start, end) {
    const values = [this.within ?? []], rejected = [];
    for (const layer of this.layers.filter(({ kind }) => kind !== "shade")) {
      const { kind, t, y, low, high, ahead } = layer;
      const inside = layer.rows.filter((row) => start <= t[row] && t[row] <= end);
      const rows = inside.length < 2 && t[0] <= end && start <= t.at(-1) ? layer.rows : inside;
      if (y) (kind === "crosses" ? rejected : values).push(picked(y, rows));
      if (!low) continue;
      const widths = Float64Array.from(rows, (row) => high[row] - low[row]).filter(Number.isFinite).sort();
      const settled = rows.filter((row) => ahead || high[row] - low[row] <= WIDEST_BAND * widths[widths.length >> 1]);
      values.push(picked(low, settled), picked(high, settled));
    }
    let [low, high] = extent(...values);
    const near = rejected.flat().filter((value) => low > high || Math.abs(value - (low + high) / 2) <= high - low);
    [low, high] = extent([low, high], near);
    if (low > high) return [this.yRange.start, this.yRange.end];
    if (!this.logarithmic) return padded(low, high);
    return [10 ** Math.floor(Math.log10(Math.max(low, high * 1e-12) / 1.1)), 10 ** Math.ceil(Math.log10(high * 1.1))];
  }

  /** The time of the row nearest to a place. */
  timeAt([time]) {
    const times = this.layers.map(({ t }) => t[nearestRow(t, time)]);
    return times.reduce((best, each) => (Math.abs(each - time) < Math.abs(best - time) ? each : best), Infinity);
  }

  mark(time) {
    const { start, end } = this.xRange, { left, top, width, height } = this.view.frame.bbox;
    this.rule.hidden = time === null || time < start || time > end;
    const place = left + (width * (time - start)) / (end - start);
    Object.assign(this.rule.style, { left: `${place}px`, top: `${top}px`, height: `${height}px` });
    this.showValues(time);
  }
}

/** The path in a plane: faint as a whole, and in full for the times in view, which it follows. */
class PathChart extends Chart {
  constructor(figure, options, clock) {
    super(figure, options, clock, new Bokeh.Models.Range1d({ start: 0, end: 1 }), numberAxis(VALUE_TICKS));
    this.lines = this.layers.filter(({ kind }) => kind === "line");
    for (const layer of this.lines) {
      const { t, x, y, colour } = layer, rows = rowsToDraw(t, [x, y], t[0], t.at(-1), PATH_SPANS);
      this.addGlyph("Line", { line_color: colour, line_alpha: 0.2 }).data = line(runs({ ...layer, rows }), x, y);
    }
    for (const layer of this.layers) layer.marks = this.addMarks(layer);
    this.ellipses = this.addGlyph("Patch", { fill_color: "#1c2128", fill_alpha: 0.12, line_color: "#1c2128" });
    this.places = this.addGlyph("Scatter", { size: 10, fill_color: "#ffd23f", line_color: "#1c2128", line_width: 1.5 });
    this.axes = `Across: ${this.plane[0]}. Up: ${this.plane[1]}.${this.metres ? " In metres." : ""}`;
  }

  draw(start, end) {
    const drawn = this.layers.filter(({ marks }) => marks), xs = [], ys = [];
    for (const layer of drawn) {
      const { kind, t, x, y } = layer, overlaps = t[0] <= end && start <= t.at(-1);
      layer.rows = kind === "line" ? rowsToDraw(t, [x, y], start, end, PATH_SPANS, overlaps) : dotsToDraw(layer, start, end, PATH_SPANS / 3);
      const data = kind === "line" ? line(runs(layer), x, y) : { x: picked(x, layer.rows), y: picked(y, layer.rows) };
      layer.marks.data = { ...data, marker: data.x.map(() => "x") };
      if (kind === "crosses") continue;
      xs.push(data.x);
      ys.push(data.y);
    }
    this.fit(extent(...xs), extent(...ys));
  }

  fit(across, up) {
    if (across[0] > across[1] || up[0] > up[1]) return;
    const { width, height } = this.view.frame.bbox, ends = [padded(...across), padded(...up)];
    let sizes = ends.map(([low, high]) => high - low);
    this.equalScales ??= this.metres || Math.max(...sizes) < MOST_ASPECT * Math.min(...sizes);
    const unit = Math.max(sizes[0] / width, sizes[1] / height);
    if (this.equalScales && Number.isFinite(unit)) sizes = [unit * width, unit * height];
    [this.xRange, this.yRange].forEach((range, i) => {
      const middle = (ends[i][0] + ends[i][1]) / 2;
      range.setv({ start: middle - sizes[i] / 2, end: middle + sizes[i] / 2 });
    });
  }

  /** The time at which the path in view comes nearest to a place. */
  timeAt([across, up]) {
    const [wide, high] = [this.xRange, this.yRange].map(({ start, end }) => end - start);
    let least = Infinity, time = Infinity;
    for (const { t, x, y, rows } of this.lines) {
      for (const row of rows) {
        const distance = Math.hypot((x[row] - across) / wide, (y[row] - up) / high);
        if (distance < least) [least, time] = [distance, t[row]];
      }
    }
    return time;
  }

  mark(time) {
    const places = { x: [], y: [] }, ellipses = { x: [], y: [] };
    for (const layer of time === null ? [] : this.lines) {
      const row = this.rowAt(layer, time);
      if (row === undefined) continue;
      places.x.push(layer.x[row]);
      places.y.push(layer.y[row]);
      if (layer.sd) addEllipse(ellipses, layer, row);
    }
    this.places.data = places;
    this.ellipses.data = ellipses;
    this.showValues(time);
  }
}

function padded(low, high) {
  const margin = MARGIN * (high - low || Math.abs(high) || 1);
  return [low - margin, high + margin];
}

/** A layer's drawn rows, split where it has no value, where it wraps, and where it goes on to another target. */
function runs({ rows, y, low, turn, target }) {
  const values = y ?? low, found = [[]];
  for (const row of rows) {
    const last = found.at(-1).at(-1), blank = Number.isNaN(values[row]);
    const wraps = turn && Math.abs(values[row] - values[last]) > turn / 2;
    if (blank || wraps || target?.[row] !== target?.[last]) found.push([]);
    if (!blank) found.at(-1).push(row);
  }
  return found.filter((run) => run.length);
}

function line(runs, x, y) {
  const joined = (values) => runs.flatMap((run) => [...picked(values, run), NaN]);
  return { x: joined(x), y: joined(y) };
}

/** Along the top of each run, and back along its bottom. */
function outline(runs, times, low, high) {
  const around = (top, bottom) => runs.flatMap((run) => [...run.map(top), ...run.map(bottom).reverse(), NaN]);
  return { x: around((row) => times[row], (row) => times[row]), y: around(high, low) };
}

/** One that is off the scale points to where it is from the edge. */
function crosses(x, values, bottom, top) {
  const inset = (top - bottom) / 50;
  const marker = values.map((value) => (value > top ? "triangle" : value < bottom ? "inverted_triangle" : "x"));
  return { x, y: values.map((value) => Math.min(Math.max(value, bottom + inset), top - inset)), marker };
}

/** With correlation cos φ, the ellipse is x = σx cos θ, y = σy cos(θ + φ). */
function addEllipse(points, { x, x_sd, y, sd, correlation }, row) {
  const phase = Math.acos(Math.min(Math.max(correlation[row] || 0, -1), 1)), corners = 60;
  for (let i = 0; i <= corners; i++) {
    const angle = i < corners ? (2 * Math.PI * i) / corners : NaN;
    points.x.push(x[row] + ELLIPSE_REACH * x_sd[row] * Math.cos(angle));
    points.y.push(y[row] + ELLIPSE_REACH * sd[row] * Math.cos(angle + phase));
  }
}
