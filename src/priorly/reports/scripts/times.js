// Times and numbers as text. Dates are milliseconds since 1970, and are shown in the log's zone, not the reader's.

const DAY = 86400000;
const NARROW = 600;  // pixels across a page that gets fewer ticks and narrower margins

/** The decimal place of a step's first digit, where 0.0999999 counts as 0.1. */
const decimalsOf = (step) => -Math.floor(Math.log10(step * 1.001));

/** A number down to the digit of `step`, without zeros at its end. */
function spelt(value, step) {
  if (!step) return String(+value.toPrecision(3));
  const decimals = decimalsOf(step);
  return String(+(decimals > 100 ? value : +value.toFixed(Math.max(decimals, 0))).toPrecision(15));
}

/** A mean and its sd to two digits of the sd, as in the summary, or to as many as the page holds. */
function plusMinus(mean, sd, step) {
  const decimals = decimalsOf(Math.max(sd / 10, step));
  if (sd < step / 100 || decimals > 12) return `${spelt(mean, step)} ± ${sd < 1e-300 ? 0 : +sd.toPrecision(2)}`;
  return `${mean.toFixed(Math.max(decimals, 0))} ± ${+sd.toPrecision(2)}`;
}

class NumberClock {
  constructor({ name }, step) {
    Object.assign(this, { name, step });
  }

  spell(time, step = this.step) {
    return spelt(time, step);
  }

  read(text) {
    return text.trim() ? Number(text) : NaN;
  }

  axis() {
    return numberAxis(ticksAcross(), this.name === "row");
  }
}

class DateClock {
  constructor({ name, zone }, step) {
    Object.assign(this, { zone, step, name });
    if (typeof zone === "string") {
      this.offsets = new Intl.DateTimeFormat("en", { timeZone: zone, timeZoneName: "longOffset" });
      this.name += ` (${zone})`;
    } else if (zone !== null) {
      this.name += ` (UTC${zone < 0 ? "-" : "+"}${new Date(Math.abs(zone)).toISOString().slice(11, 16)})`;
    }
  }

  /** How far the log's own clock is ahead of UTC at some time. */
  offset(time) {
    if (!this.offsets) return this.zone ?? 0;
    const [, sign, hours, minutes, seconds = 0] = this.offsets.format(time).match(/GMT([+-])(\d+):(\d+)(?::(\d+))?/) ?? [];
    return sign ? (sign === "-" ? -1000 : 1000) * (3600 * hours + 60 * minutes + +seconds) : 0;
  }

  fromLocal(local) {
    return local - this.offset(local - this.offset(local));
  }

  spell(time, step = this.step) {
    const unit = step >= 1000 ? 1e6 : step >= 1 ? 1000 : 1;
    const microseconds = Math.round(((time + this.offset(time)) * 1000) / unit) * unit;
    const seconds = Math.floor(microseconds / 1e6), fraction = (microseconds - 1e6 * seconds) / 1e6;
    const whole = new Date(1000 * seconds).toISOString().replace("T", " ").slice(0, -5);
    return fraction ? whole + fraction.toFixed(6).slice(1).replace(/0+$/, "") : whole.replace(" 00:00:00", "");
  }

  read(text) {
    const [day, time = "00:00"] = text.trim().split(/[ T]+/);
    const local = Date.parse(`${day}T${time.replace(/^\d:/, "0$&")}Z`);
    return Number.isNaN(local) ? NaN : this.fromLocal(local);
  }

  axis() {
    const clock = this;
    class LocalTicker extends Bokeh.Models.DatetimeTicker {
      get_ticks_no_defaults(start, end, ...rest) {
        const offset = clock.offset(start);
        const { major } = super.get_ticks_no_defaults(start + offset, end + offset, ...rest);
        const daily = major.every((tick) => tick % DAY === 0);  // midnights stay midnights when the clocks change
        return { major: major.map((tick) => (daily ? clock.fromLocal(tick) : tick - offset)), minor: [] };
      }
    }
    const ticker = new LocalTicker({ desired_num_ticks: ticksAcross() });
    return new Bokeh.Models.LinearAxis({ ticker, formatter: formatter((ticks) => this.spellTicks(ticks)) });
  }

  /** Dates, or else times of day with the date under each day's first. */
  spellTicks(ticks) {
    const parts = ticks.map((tick) => this.spell(tick, 0).split(" "));
    if (parts.every(([, time]) => !time)) return parts.map(([day]) => day);
    const minutes = parts.every(([, time]) => !time || time.endsWith(":00"));
    return parts.map(([day, time = "00:00:00"], i) => {
      return (minutes ? time.slice(0, 5) : time) + (day === parts[i - 1]?.[0] ? "" : `\n${day}`);
    });
  }
}

function ticksAcross() {
  return innerWidth < NARROW ? 3 : 6;
}

/** An axis with about `count` ticks, which are `whole` numbers if need be. */
function numberAxis(count, whole = false, spell = spellTicks) {
  const ticker = new Bokeh.Models.BasicTicker({ desired_num_ticks: count, min_interval: whole ? 1 : 0 });
  return new Bokeh.Models.LinearAxis({ ticker, formatter: formatter(spell) });
}

function spellTicks(ticks) {
  const step = ticks.length > 1 ? Math.abs(ticks[1] - ticks[0]) / 10 : 1e-6;
  return ticks.map((tick) => (Math.abs(tick) >= 1e12 && step > Math.abs(tick) / 1e4 ? (+tick.toPrecision(5)).toExponential() : spelt(tick, step)));
}

/** Bokeh's own way to format ticks by a function compiles text, which the page's security policy forbids. */
function formatter(spell) {
  class Formatter extends Bokeh.Models.BasicTickFormatter {
    doFormat(ticks) {
      return spell(ticks);
    }
  }
  return new Formatter();
}
