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

// A stretch of a timeline says what it is when it is touched, or reached by the arrow keys.
for (const timeline of document.querySelectorAll(".timeline")) {
  const titles = [...timeline.querySelectorAll("title")];
  let position = -1;
  const show = (index) => {
    if (!titles[index]) return;
    position = index;
    timeline.querySelector("output").textContent = titles[index].textContent;
  };
  timeline.addEventListener("pointerover", (event) => show(titles.indexOf(event.target.firstElementChild)));
  timeline.addEventListener("keydown", (event) => show(position + { ArrowLeft: -1, ArrowRight: 1 }[event.key]));
}

// A phone draws no scroll bar, so a table that is too wide says so.
const widths = new ResizeObserver((entries) => {
  for (const { target } of entries) target.classList.toggle("is-wide", target.scrollWidth > target.clientWidth + 1);
});
for (const box of document.querySelectorAll(".scroll")) widths.observe(box);
