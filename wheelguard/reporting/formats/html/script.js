"use strict";
// The page is complete without this script, which only adds the copy buttons and the search.

const CONFIRMATION_MILLISECONDS = 2000;
const announcement = document.getElementById("announcement");

for (const button of document.querySelectorAll("button.copy")) {
  const code = button.parentElement.querySelector("code");
  let timer;
  button.hidden = false;
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch {
      // A page from plain HTTP, or in a frame, has no clipboard.
      getSelection().selectAllChildren(code);
      button.textContent = "Selected";
    }
    announcement.textContent = button.textContent;
    clearTimeout(timer);
    timer = setTimeout(() => {
      button.textContent = "Copy";
      announcement.textContent = "";
    }, CONFIRMATION_MILLISECONDS);
  });
}

const search = document.getElementById("search");
if (search) {
  const TABLES = ":is(.body, .crates) > table";
  const textOf = (element) => element.textContent.toLowerCase();
  const packages = [...document.querySelectorAll(".package")].map((element) => ({
    element,
    name: textOf(element.querySelector(".name")),
    rows: [...element.querySelectorAll(`${TABLES} tbody tr`)].map((row) => [row, textOf(row)]),
  }));

  search.closest(".search").hidden = false;
  search.addEventListener("input", () => {
    const terms = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    let found = 0;
    for (const { element, name, rows } of packages) {
      // A term that the package's name has need not be in a row too.
      const rest = terms.filter((term) => !name.includes(term));
      for (const [row, text] of rows) row.hidden = !rest.every((term) => text.includes(term));
      for (const table of element.querySelectorAll(TABLES)) {
        table.hidden = !table.querySelector("tbody tr:not([hidden])");
      }
      for (const lacking of element.querySelectorAll(".rest")) lacking.hidden = rest.length > 0;
      for (const crates of element.querySelectorAll(".crates")) {
        crates.hidden = crates.querySelector("table").hidden;
        crates.open = rest.length > 0;
      }
      element.hidden = rest.length > 0 && rows.every(([row]) => row.hidden);
      element.open = terms.length > 0;
      if (!element.hidden) found += 1;
    }
    const count = found ? `${found} of ${packages.length} packages` : "Nothing matches";
    document.getElementById("matches").textContent = terms.length ? count : "";
  });

  document.addEventListener("keydown", (event) => {
    if (event.key === "/" && event.target !== search && !event.ctrlKey && !event.metaKey) {
      event.preventDefault();
      search.focus();
    }
  });
}
