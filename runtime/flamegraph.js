// @ts-check
// Zoom and search for a flame graph. WIDTH, MARGIN and CHARACTER are defined ahead of this text.

/** @typedef {{group: Element, rect: Element, label: Element, title: string, name: string,
 *             start: number, count: number, y: number}} Box */

/** @type {Box[]} */
const boxes = [...document.querySelectorAll("g")].map((group) => {
  const [tip, rect, label] = group.children;
  const title = tip.textContent ?? "";
  const name = title.slice(0, title.lastIndexOf(" ("));
  const [start, count] = [Number(group.dataset.start), Number(group.dataset.count)];
  return { group, rect, label, title, name, start, count, y: Number(rect.getAttribute("y")) };
});

/** @param {string} text */
function say(text) {
  document.getElementById("status")?.replaceChildren(text);
}

/** @param {Box} target */
function zoom(target) {
  const scale = (WIDTH - 2 * MARGIN) / target.count;
  for (const box of boxes) {
    const start = Math.max(box.start, target.start);
    const width = (Math.min(box.start + box.count, target.start + target.count) - start) * scale;
    const x = MARGIN + (start - target.start) * scale;
    box.group.setAttribute("display", width > 0 ? "inline" : "none");
    box.group.classList.toggle("outside", box.y > target.y);
    box.rect.setAttribute("x", String(x));
    box.rect.setAttribute("width", String(Math.max(width, 0)));
    box.label.setAttribute("x", String(x + 3));
    box.label.textContent = width > 3 * CHARACTER ? box.name.slice(0, (width - 6) / CHARACTER) : "";
  }
}

/** @param {string} wanted */
function search(wanted) {
  let covered = 0;
  let end = 0;
  // A box comes before those above it, so a match inside another is not counted twice.
  for (const box of boxes) {
    const found = wanted !== "" && box.name.includes(wanted);
    box.group.classList.toggle("found", found);
    if (found && box.start >= end) {
      covered += box.count;
      end = box.start + box.count;
    }
  }
  say(wanted ? `"${wanted}" is in ${((100 * covered) / boxes[0].count).toFixed(2)}%` : "");
}

function ask() {
  search(prompt("Highlight the frames that contain:") ?? "");
}

for (const box of boxes) {
  box.group.addEventListener("click", () => zoom(box));
  box.group.addEventListener("mouseenter", () => say(box.title));
}
document.getElementById("reset")?.addEventListener("click", () => zoom(boxes[0]));
document.getElementById("search")?.addEventListener("click", ask);
document.addEventListener("keydown", (event) => {
  if (event.key === "/") ask();
  if (event.key === "Escape") zoom(boxes[0]);
});

// A link can open the graph at a search or a frame: graph.svg#search=read&zoom=main
const asked = new URLSearchParams(location.hash.slice(1));
const zoomed = boxes.find((box) => box.name === asked.get("zoom"));
if (zoomed) zoom(zoomed);
if (asked.has("search")) search(asked.get("search") ?? "");
