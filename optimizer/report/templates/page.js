"use strict";
// Searches the steps. The page is complete without this script: mail clients strip it.
const input = document.querySelector("#steps input");
if (input) {
  const MAX_OPENED_ROWS = 500; // laying out more would make typing lag
  const nodes = [...document.querySelectorAll("[data-node]")];
  const nodeNames = new Set(nodes.map((node) => node.dataset.node.toLowerCase()));
  const waves = [...document.querySelectorAll(".wave")].map((element) => ({
    element,
    wasOpen: element.open,
    rows: [...element.querySelectorAll("tbody tr")].map((row) => ({
      row,
      cells: [...row.cells].map((cell) => cell.textContent.trim().toLowerCase()),
    })),
  }));
  const total = waves.reduce((sum, wave) => sum + wave.rows.length, 0);
  const number = (count) => count.toLocaleString("en");

  const search = () => {
    const words = input.value.toLowerCase().split(/\s+/).filter(Boolean);
    // A node's whole name finds that node alone: n1 must not bring the steps of n10.
    const matches = (cells) =>
      words.every((word) =>
        nodeNames.has(word) ? cells.includes(word) : cells.some((cell) => cell.includes(word)),
      );
    let found = 0;
    for (const wave of waves) {
      wave.found = 0;
      for (const { row, cells } of wave.rows) {
        row.hidden = !matches(cells);
        wave.found += !row.hidden;
      }
      found += wave.found;
    }
    for (const { element, wasOpen, found: count } of waves) {
      element.hidden = count === 0;
      element.open = words.length ? found <= MAX_OPENED_ROWS : wasOpen;
      element.querySelector("mark").textContent = words.length ? `${number(count)} found` : "";
    }
    const status = words.length ? `${number(found)} of ${number(total)} steps` : "";
    document.querySelector("#steps output").textContent = status;
    for (const node of nodes) {
      node.classList.toggle("chosen", words.includes(node.dataset.node.toLowerCase()));
    }
  };

  input.addEventListener("input", search);
  document.addEventListener("click", (event) => {
    const source = event.target.closest("[data-node], [data-search]");
    if (source && !String(getSelection())) {
      input.value = source.dataset.node ?? source.dataset.search;
      search();
      document.querySelector("#steps").scrollIntoView();
    }
  });
  input.parentElement.hidden = false;
  document.body.classList.add("searchable");
}
