// What a call's arguments tell of its result. Some hosts, such as ChatGPT on the web, pass on no `_meta`.

const UNIT_NAME = /currency|curr\b|crcy|waer|w(ä|ae)hrung|unit(?!y|ie)|uom|einheit|meins|vrkme|gewei|voleh/i;
const PART_OF_A_COMPANY = /(business|org\w*?)_?unit/i;
const KEY_NAME = /(id|code|key|number|no)$/i;
// None has one letter, since those are sizes and grades as often.
const UNIT_CODES = new Set([...Intl.supportedValuesOf("currency"), ..."EA PC PCE ST KG KGM TO LTR MTR M2 M3 HR".split(" ")]);

/** Spile takes an argument's name in any case, and with separators. */
function argument(given, name) {
  return Object.entries(given).find(([key]) => key.replace(/[_$\s-]/g, "").toLowerCase() === name)?.[1];
}

/** The entries of a list, given as an array, as JSON text, or with commas. */
function entriesOf(value) {
  if (isBlank(value)) return [];
  if (Array.isArray(value)) return value.flatMap(entriesOf);
  if (isObject(value)) return [JSON.stringify(value)];
  if (/^\s*[[{]/.test(value)) return entriesOf(parsed(value));
  return String(value).split(",").map((each) => each.trim()).filter(Boolean);
}

/** An aggregation's columns are the groups asked for, the keys and units that Spile added, and the measures. */
function factsFromInput(given, { columns, rows }) {
  const entitySet = argument(given, "navigation") || argument(given, "entityset");
  const facts = { entitySet, types: new Map(), measures: [], units: [], times: [] };
  const asked = [...new Set(entriesOf(argument(given, "groupby")))];
  const measureCount = entriesOf(argument(given, "measures")).length || (asked.length ? 1 : 0);
  const groups = columns.slice(0, columns.length - measureCount);
  const mayBeReordered = columns.some((name) => /^\d+$/.test(name)); // JavaScript puts such keys first
  if (!measureCount || groups.length < asked.length || mayBeReordered) return facts;

  const isUnit = (name, index) =>
    (index >= asked.length && !KEY_NAME.test(name)) ||
    (UNIT_NAME.test(asked[index] ?? name) && !PART_OF_A_COMPANY.test(asked[index] ?? name)) ||
    rows.filter((row) => UNIT_CODES.has(row.get(name))).length * 2 > rows.length;
  const isTime = (name, index) => /year/i.test(asked[index]) || rows.some((row) => /^\d{4}-/.test(row.get(name)));
  const [order] = entriesOf(argument(given, "orderby"));
  const sortedBy = order?.replace(/^-|\s+(asc|desc)\w*$/gi, "").toLowerCase();
  const groupNames = [...groups, ...asked.map((each) => each.split(/\s+as\s/i)[0])].map((each) => each.toLowerCase());
  const isRanking = order && !groupNames.includes(sortedBy);
  const measures = columns.slice(groups.length);
  return { ...facts, measures, units: groups.filter(isUnit), times: isRanking ? [] : groups.filter(isTime) };
}
