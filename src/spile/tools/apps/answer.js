// A tool's answer, in either format, as named rows; and the order of their values.

const DECIMAL = /^-?(0|[1-9]\d*)(\.\d+)?$/;
const INSTANT = /^\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-]\d\d:\d\d)$/;
const collator = new Intl.Collator(undefined, { numeric: true });

const isObject = (value) => value !== null && typeof value === "object" && !Array.isArray(value);
const isBlank = (value) => value === null || value === undefined || value === "";
const isNumber = (value) => typeof value === "number" || (typeof value === "string" && DECIMAL.test(value));

/** Under a nested header, a cell is one row if it holds anything but lists, and else a list of rows. */
function named(header, cell) {
  if (typeof header === "string") return [header, cell];
  const [[name, inner]] = Object.entries(header);
  if (!Array.isArray(cell)) return [name, cell];
  const row = (cells) => Object.fromEntries(inner.map((each, index) => named(each, cells[index])));
  return [name, cell.every(Array.isArray) ? cell.map(row) : row(cell)];
}

function flattened(entries, above = "") {
  return entries.flatMap(([name, value]) =>
    isObject(value) ? flattened(Object.entries(value), `${above}${name}/`) : [[above + name, value]],
  );
}

/** `{columns, rows}` with each row a Map. A missing partner leaves its columns blank, and adds none. */
function tabulated(rowEntries) {
  const rows = rowEntries.map((entries) => new Map(flattened(entries)));
  const places = new Map();
  for (const name of rows.flatMap((row) => [...row.keys()])) {
    const root = name.split("/")[0];
    places.set(root, (places.get(root) ?? new Set()).add(name));
  }
  const names = [...places.values()].flatMap((each) => [...each]);
  const isParent = (name) => names.some((other) => other.startsWith(`${name}/`));
  const columns = names.filter((name) => !isParent(name) || rows.some((row) => !isBlank(row.get(name))));
  return { columns, rows };
}

function tableOf(answer) {
  if (!answer.columns) return tabulated(answer.rows.map(Object.entries));
  return tabulated(answer.rows.map((cells) => answer.columns.map((each, index) => named(each, cells[index]))));
}

function holdsOnly(values, test) {
  const given = values.filter((value) => !isBlank(value));
  return given.length > 0 && given.every(test);
}

/** Amounts come as text with more digits than a double has. */
function compareNumbers(a, b) {
  if (Number(a) !== Number(b) || typeof a === "number" || typeof b === "number") return Number(a) - Number(b);
  const parts = [a, b].map((text) => text.split("."));
  const scale = Math.max(...parts.map(([, fraction = ""]) => fraction.length));
  const [x, y] = parts.map(([whole, fraction = ""]) => BigInt(whole + fraction.padEnd(scale, "0")));
  return Number(x > y) - Number(x < y);
}

function comparerOf(values) {
  if (holdsOnly(values, isNumber)) return compareNumbers;
  if (holdsOnly(values, Array.isArray)) return (a, b) => a.length - b.length;
  if (holdsOnly(values, (value) => INSTANT.test(value))) return (a, b) => Date.parse(a) - Date.parse(b);
  return (a, b) => collator.compare(String(a), String(b));
}
