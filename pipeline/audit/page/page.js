"use strict";

// A cell's data-value is its number; without one it sorts as text.
function sortBy(header) {
  const body = header.closest("table").tBodies[0];
  const cell = (row) => row.cells[header.cellIndex];
  const isNumeric = header.classList.contains("number");
  const was = header.getAttribute("aria-sort");
  const falling = was ? was === "ascending" : isNumeric;
  const compare = isNumeric
    ? (a, b) => Number(cell(a).dataset.value) - Number(cell(b).dataset.value)
    : (a, b) => cell(a).textContent.localeCompare(cell(b).textContent, undefined, { numeric: true });
  body.append(...[...body.rows].sort((a, b) => (falling ? compare(b, a) : compare(a, b))));
  for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", falling ? "descending" : "ascending");
}

for (const header of document.querySelectorAll("table.sortable thead th")) {
  header.addEventListener("click", () => sortBy(header));
}

// One clip at a time.
document.addEventListener(
  "play",
  (event) => {
    for (const player of document.querySelectorAll("audio")) if (player !== event.target) player.pause();
  },
  true,
);

// A phone has no hover, so a stretch of a timeline says what it is when touched.
for (const timeline of document.querySelectorAll(".timeline")) {
  timeline.addEventListener("pointerover", (event) => {
    const title = event.target.querySelector(":scope > title");
    if (title) timeline.querySelector("output").textContent = title.textContent;
  });
}
