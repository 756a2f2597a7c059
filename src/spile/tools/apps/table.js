// A table that sorts by a column: up, down, and back to the service's order.

const NEXT_ORDER = { none: "ascending", ascending: "descending", descending: "none" };
const LONG_TEXT = 40;

function drawTable({ columns, rows }, typeOf) {
  const valuesOf = (name) => rows.map((row) => row.get(name));
  const holdsNumbers = (name) => typeOf(name) !== "Edm.String" && holdsOnly(valuesOf(name), isNumber);
  const kinds = columns.map((name) => (holdsNumbers(name) ? "number" : ""));
  const cells = (row) =>
    columns.map((name, index) => drawCell(row.get(name), kinds[index], (inner) => typeOf(`${name}/${inner}`)));
  const lines = new Map(rows.map((row) => [row, html("tr", {}, cells(row))]));
  const body = html("tbody", {}, [...lines.values()]);
  const heads = columns.map((name, index) =>
    html(
      "th",
      { scope: "col", class: kinds[index], "aria-sort": "none" },
      html("button", { click: () => sortBy(name, heads[index]) }, asText(name)),
    ),
  );

  function sortBy(name, head) {
    const order = NEXT_ORDER[head.getAttribute("aria-sort")];
    for (const each of heads) each.setAttribute("aria-sort", each === head ? order : "none");
    const compare = comparerOf(valuesOf(name));
    const sign = order === "descending" ? -1 : 1;
    const blanksLast = (a, b) => (isBlank(a) || isBlank(b) ? isBlank(a) - isBlank(b) : sign * compare(a, b));
    const sorted = order === "none" ? rows : [...rows].sort((a, b) => blanksLast(a.get(name), b.get(name)));
    body.replaceChildren(...sorted.map((row) => lines.get(row)));
  }

  return html("table", {}, html("thead", {}, html("tr", {}, heads)), body);
}

function drawCell(value, kind, typeOf) {
  if (!Array.isArray(value)) {
    const text = asText(value);
    return html("td", { class: kind || (text.length > LONG_TEXT ? "long" : "") }, text);
  }
  if (!value.length || !value.every(isObject)) return drawCell(value.map(asText).join(", "), "");
  const inner = drawTable(tabulated(value.map(Object.entries)), typeOf);
  const toggle = ({ target }) => target.open && target.scrollIntoView({ block: "nearest", inline: "nearest" });
  return html("td", {}, html("details", { toggle }, html("summary", {}, counted(value.length, "row")), inner));
}

function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}
