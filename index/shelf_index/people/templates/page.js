const topPath = document.body.dataset.top;
const all = (selector) => document.querySelectorAll(selector);

// Children that are strings become text, never markup.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const badge = (tone, text) => element("span", { className: `badge ${tone.replace(" ", "-")}` }, text);
const link = (path, text, className = "") => element("a", { href: topPath + path, className }, text);
const factRow = (name, ...value) => element("tr", {}, element("th", { scope: "row" }, name), element("td", {}, ...value));

for (const base of all(".base")) {
  const root = new URL(topPath, location.href);
  // It stands between single quotes.
  base.textContent = `${root.protocol}//${root.host}${root.pathname}`.slice(0, -1).replaceAll("'", "%27");
}

for (const button of all(".command button")) {
  const command = button.previousElementSibling;
  button.hidden = false;
  button.onclick = async () => {
    // Over plain HTTP there is no navigator.clipboard.
    getSelection().selectAllChildren(command);
    if (navigator.clipboard) await navigator.clipboard.writeText(command.textContent);
    else document.execCommand("copy");
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  };
}

for (const section of all("[data-contents]")) {
  for (const [name, value] of Object.entries(window.files?.[section.dataset.contents]?.contents ?? {})) {
    section.querySelector("tbody").append(factRow(name, element("code", {}, value)));
    section.hidden = false;
  }
}
