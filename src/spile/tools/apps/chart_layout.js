// The layout of a chart: which rows may share a scale, and whether they run along time.

const PERIOD = /^\d{4}(-\d\d){0,2}$/;
const PERIOD_STARTS = [/^(\d{4}-\d\d)-01(T00:00:00Z?)?$/, /^(\d{4}-\d\d-\d\d)T00:00:00Z?$/];
const MAX_LINES = 6;

/** SQL's date_trunc gives a period as its first moment. These rows have it as a month or a day. */
function withPeriods(rows, dates) {
  const copies = rows.map((row) => new Map(row));
  for (const name of dates) {
    const values = rows.map((row) => row.get(name));
    const start = PERIOD_STARTS.find((each) => holdsOnly(values, (value) => each.test(value)));
    if (start) copies.forEach((row) => row.set(name, start.exec(row.get(name))?.[1]));
  }
  return copies;
}

/** Null: no chart. */
function layoutOf({ columns, rows: given }, facts) {
  const groups = columns.filter((name) => !facts.measures.includes(name));
  const rows = withPeriods(given, groups.filter((name) => facts.types.get(name)?.startsWith("Edm.DateTime")));
  const all = (name, test) => holdsOnly(rows.map((row) => row.get(name)), test);
  const units = groups.filter((name) => facts.units.includes(name));
  const labels = groups.filter((name) => !units.includes(name));
  const times = facts.times.filter((name) => all(name, (value) => PERIOD.test(value) && !Number.isNaN(timeOf(value))));
  const measures = facts.measures.filter((name) => all(name, isNumber));
  return measures.length ? { units, labels, measures, times, rows } : null;
}

const timeOf = (period) => Date.parse(String(period));
const DAYS_BY_LENGTH = { 4: 366, 7: 31, 10: 1 };
const areNeighbours = (a, b) => Math.abs(timeOf(a) - timeOf(b)) <= DAYS_BY_LENGTH[String(a).length] * 86_400_000;
const labelOf = (row, names) => names.map((name) => asText(row.get(name)) || "(blank)").join(" · ");

function grouped(rows, names) {
  const groups = new Map();
  for (const row of rows) {
    const key = JSON.stringify(names.map((name) => row.get(name)));
    if (!groups.has(key)) groups.set(key, { label: labelOf(row, names), rows: [] });
    groups.get(key).rows.push(row);
  }
  return [...groups.values()];
}

/** The axis and the columns that tell lines apart, or null where bars say it better. */
function linesOf({ labels, times, units }, allRows) {
  const fineness = (name) => Math.max(...allRows.map((row) => asText(row.get(name)).length));
  const [axis] = [...times].sort((a, b) => fineness(b) - fineness(a)); // of year and month, the month
  if (!axis) return null;
  const rows = allRows.filter((row) => !isBlank(row.get(axis)));
  const follows = (name) => rows.every((row) => String(row.get(axis)).startsWith(row.get(name)));
  const apart = labels.filter((name) => !(times.includes(name) && follows(name)));
  const inOrder = (line) => {
    const steps = line.rows.slice(1).map((row, index) => timeOf(row.get(axis)) - timeOf(line.rows[index].get(axis)));
    return steps.every((step) => step > 0) || steps.every((step) => step < 0);
  };
  const periods = [...new Set(rows.map((row) => String(row.get(axis))))].sort();
  const names = grouped(rows, apart).map((line) => line.label);
  const fits = periods.length >= 3 && names.length <= MAX_LINES && names.length < rows.length;
  return fits && grouped(rows, [...units, ...apart]).every(inOrder) ? { axis, apart, periods, names } : null;
}
