import { decide, get } from "./api.js";
import { address, button, cell, element, heading, length, link, score, table, words } from "./dom.js";

const toRecording = (row, text) => link("recording", { id: row.recording_id, line: row.line }, text);
const toChannel = (row) => link("recordings", { channel: row.channel_id }, row.channel_id);
const dropped = (row) => (row.is_channel_dropped ? "channel dropped in review" : row.is_dropped && "dropped in review");

// For each table, its columns: the heading, the key that sorts by it, its class, and what a row shows in it.
const COLUMNS = {
  channels: [
    ["Channel", "channel_id", "", toChannel],
    ["Recordings", "recordings", "number", (row) => row.recordings.toLocaleString()],
    ["Length", "duration", "number", (row) => length(row.duration)],
    ["Kept", "kept_seconds", "number", (row) => length(row.kept_seconds)],
    ["Lost", "lost_seconds", "number", (row) => length(row.lost_seconds)],
  ],
  recordings: [
    ["Recording", "recording_id", "", (row) => toRecording(row, row.recording_id)],
    ["Title", "", "text", (row) => row.title ?? row.file],
    ["Channel", "channel_id", "", toChannel],
    ["Language", "language", "", (row) => row.language],
    ["Length", "duration", "number", (row) => length(row.duration)],
    ["Kept", "kept_seconds", "number", (row) => length(row.kept_seconds)],
    ["Reason", "reason", "", (row) => dropped(row) || words(row.reason)],
  ],
  lines: [
    ["Text", "", "text", (row) => toRecording(row, row.text || "(no text)")],
    ["Score", "score", "number", (row) => score(row.score)],
    ["Reason", "reason", "", (row) => dropped(row) || words(row.reason)],
    ["Recording", "recording_id", "", (row) => element("bdi", {}, row.recording_id)],
    ["Channel", "channel_id", "", toChannel],
    ["Language", "language", "", (row) => row.language],
  ],
};

function filters(view, query, overview) {
  const field = (name, label, attributes) =>
    element("input", { name, placeholder: label, "aria-label": label, value: query[name], ...attributes });
  const choice = (name, label, values) =>
    element(
      "select",
      { name, "aria-label": label, onchange: () => form.requestSubmit() },
      element("option", { value: "" }, `Any ${name}`),
      values.map((value) => element("option", { value, selected: value === query[name] && "" }, words(value))),
    );
  const scoreRange = { type: "number", min: 0, max: 1, step: "any" };
  const form = element(
    "form",
    { class: "row", role: "search" },
    field("search", view === "lines" ? "Text, id or title" : "Id or title", { type: "search", dir: "auto" }),
    field("channel", "Channel", { size: 12 }),
    choice("language", "Language", overview.languages ?? []),
    choice("reason", "Reason", overview.reasons),
    view === "lines" && [field("min_score", "Min score", scoreRange), field("max_score", "Max score", scoreRange)],
    element("button", {}, "Search"),
  );
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    location.hash = address(view, { ...query, ...Object.fromEntries(new FormData(form)), page: null });
  });
  return form;
}

export async function listView(view, query, refresh) {
  const [overview, { rows, has_next }] = await Promise.all([get("overview"), get(`tables/${view}`, query)]);
  const headings = COLUMNS[view].map(([name, sort, kind]) => {
    const isSorted = sort === query.sort;
    const descending = isSorted && !query.descending ? "true" : null;
    const arrow = isSorted ? (query.descending ? " ▼" : " ▲") : "";
    return heading(sort ? link(view, { ...query, sort, descending, page: null }, name, arrow) : name, kind);
  });
  const cells = rows.map((row) => COLUMNS[view].map(([, , kind, show]) => cell(show(row), kind)));
  if (view === "channels") {
    headings.push(heading("Decision"));
    rows.forEach(({ channel_id, is_channel_dropped }, index) => {
      const decision = { version: overview.version, channel_id, action: is_channel_dropped ? "clear" : "drop" };
      cells[index].push(cell(button(is_channel_dropped ? "Restore" : "Drop", "", () => decide(decision).then(refresh))));
    });
  }
  const page = Number(query.page ?? 0);
  const finding = overview.findings.find(({ kind }) => kind === query.finding);
  const content = [
    finding && element("h2", {}, finding.title),
    filters(view, query, overview),
    rows.length ? table(headings, cells) : element("p", {}, "Nothing matches."),
    element(
      "p",
      { class: "row" },
      page > 0 && link(view, { ...query, page: page - 1 }, "Previous"),
      has_next && link(view, { ...query, page: page + 1 }, "Next"),
    ),
  ];
  return { content, keys: { "/": () => document.querySelector("[type=search]").focus() } };
}

export async function overviewView() {
  const overview = await get("overview");
  const figure = (value, label) =>
    element("div", { class: "card" }, element("b", {}, value), element("span", { class: "faint" }, label));
  const findings = overview.findings.map(({ kind, title, meaning, hours, recording_count }) => [
    cell(link("recordings", { finding: kind }, title)),
    cell(element("span", { class: "faint" }, meaning), "text"),
    cell(length(3600 * hours), "number"),
    cell(recording_count.toLocaleString(), "number"),
  ]);
  const losses = overview.dropped.map(({ reason, seconds }) => [
    cell(link("recordings", { reason }, words(reason))),
    cell(length(seconds), "number"),
  ]);
  const audio = heading("Audio", "number");
  const content = [
    element(
      "div",
      { class: "figures" },
      figure(length(overview.duration), `in ${overview.recordings.toLocaleString()} recordings`),
      figure(length(overview.kept_seconds), "kept"),
    ),
    findings.length > 0 && table([heading("Finding"), heading(""), audio, heading("Recordings", "number")], findings),
    table([heading("Dropped as"), audio.cloneNode(true)], losses),
  ];
  return { content };
}
