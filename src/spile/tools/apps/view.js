// The whole view of one result: heading, chart or table, and all that the answer says is left out.

function drawResult(result, given) {
  const text = result.content?.find((block) => block.type === "text")?.text ?? "";
  const answer = parsed(text);
  if (result.isError) return [drawError(answer?.error ?? { message: text })];
  // An extension may answer in a form of its own.
  const isRow = answer?.columns ? Array.isArray : isObject;
  const isPage = Array.isArray(answer?.rows) && answer.rows.every(isRow);
  if (!isPage) return [html("pre", {}, asText(text))];

  const table = tableOf(answer);
  const facts = result._meta?.["spile/types"] ? factsOf(result._meta) : factsFromInput(given, table);
  const extent = html("span", { class: "soft" }, extentText(answer, Number(argument(given, "skip")) || 0));
  const header = html("header", {}, facts.entitySet && html("h1", {}, asText(facts.entitySet)), extent);
  if (!table.rows.length) return [header, drawNotes(answer)];

  const stage = html("div", { class: "stage", tabindex: "0" });
  const layout = layoutOf(table, facts);
  const charts = (layout?.measures ?? []).map((name, _, all) => [
    all.length > 1 ? asText(name) : "Chart",
    drawChart(layout, layout.rows, name),
  ]);
  const views = [...charts, ["Table", drawTable(table, (name) => facts.types.get(name))]];
  stage.append(views[0][1]);
  if (charts.length) header.append(drawSwitch(views, stage));
  return [header, stage, drawNotes(answer)];
}

/** What Spile says of the result. */
function factsOf(meta) {
  const [measures, units, times] = ["measures", "units", "times"].map((name) => meta[`spile/${name}`] ?? []);
  const types = new Map(Object.entries(meta["spile/types"]));
  return { entitySet: meta["spile/entitySet"], types, measures, units, times };
}

function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}

function drawError({ message, validOptions }) {
  const options = validOptions && html("span", { class: "soft" }, ` Nearest: ${asText(validOptions.join(", "))}.`);
  return html("p", { class: "error", role: "alert" }, asText(message), options);
}

function extentText({ rows, count, nextSkip }, skip) {
  if (!rows.length) return "No rows";
  if (!skip && nextSkip === undefined) return counted(rows.length, "row");
  const [first, last, total] = [skip + 1, skip + rows.length, count].map((each) => each?.toLocaleString("en"));
  return `Rows ${first}–${last}${total ? ` of ${total}` : ""}`;
}

function drawSwitch(views, stage) {
  const buttons = views.map(([name, view], index) => {
    const click = () => {
      buttons.forEach((each, other) => each.setAttribute("aria-pressed", other === index));
      stage.replaceChildren(view);
    };
    return html("button", { "aria-pressed": index === 0, click }, name);
  });
  return html("div", { class: "switch", role: "group", "aria-label": "View" }, buttons);
}

function drawNotes({ sameInTheseRows = {}, blankInTheseRows = [], notes = [], nextSkip, ...rest }) {
  const pairs = (values) => Object.entries(values).map(([name, value]) => `${name}: ${asText(value)}`);
  const { columns, rows, count, ...added } = rest;
  const same = pairs(sameInTheseRows);
  const lines = [
    same.length > 0 && `Same in these rows: ${same.join(" · ")}`,
    blankInTheseRows.length > 0 && `Blank in these rows: ${blankInTheseRows.join(", ")}`,
    ...pairs(added),
    ...[notes].flat(),
  ];
  const more = "There are more rows. Only these are drawn and sorted here.";
  return html(
    "footer",
    {},
    nextSkip !== undefined && html("p", { class: "more" }, more),
    lines.filter(Boolean).map((line) => html("p", { class: "soft" }, asText(line))),
  );
}
