
// Shows what CHANNEL/news.js says. Every judgement in it was made by shelf_index.accounts.
class News {
  static FIRST_SHOWN = 3;

  constructor(channel, data) {
    Object.assign(this, data, { channel });
    this.tags = data.releases.map(([tag]) => tag);
    this.places = new Map(this.tags.map((tag, place) => [tag, place]));
    this.aliasesAt = new Map();
    for (const [name, tag] of Object.entries(data.aliases)) this.aliasesAt.set(tag, [...this.aliasesOf(tag), name]);
  }

  aliasesOf(tag) {
    return this.aliasesAt.get(tag) ?? [];
  }

  account(tag) {
    const [verdict, marks, facts] = this.accounts[this.releases[this.places.get(tag)][1]];
    return { verdict, marks, facts: facts.map((number) => this.facts[number]) };
  }

  marks(tag) {
    return Object.entries(this.account(tag).marks).flatMap(([mark, level]) => [badge(level, mark), " "]);
  }

  aliasLinks(tag) {
    const short = (name) => name.slice(this.channel.length + 1);
    return this.aliasesOf(tag).flatMap((name) => [link(`${name}/index.html`, short(name), "badge alias"), " "]);
  }

  releaseLine(tag) {
    return element("div", {}, link(`${tag}/index.html`, tag), " ", ...this.aliasLinks(tag), ...this.marks(tag));
  }

  // The lines are made only when they are asked for: there can be thousands.
  folded(title, tags) {
    const details = element("details", {}, element("summary", {}, title));
    const fill = () => tags.forEach((tag) => details.append(this.releaseLine(tag)));
    details.addEventListener("toggle", fill, { once: true });
    return details;
  }

  holdersOf(digest) {
    const turns = this.holders[digest] ?? [];
    const runs = turns.map((place, number) => (number % 2 ? [] : this.tags.slice(place, turns[number + 1])));
    return runs.flat().reverse();
  }

  digestsIn(tag) {
    const place = this.places.get(tag);
    const holds = (digest) => this.holders[digest].filter((turn) => turn <= place).length % 2;
    return Object.keys(this.holders).filter(holds);
  }

  showHolders(cell) {
    const tags = this.holdersOf(cell.dataset.holders);
    const shown = new Set(tags.filter((tag, number) => number < News.FIRST_SHOWN || this.aliasesOf(tag).length));
    const rest = tags.filter((tag) => !shown.has(tag));
    cell.replaceChildren(...[...shown].map((tag) => this.releaseLine(tag)));
    if (rest.length) cell.append(this.folded(`${rest.length} more`, rest));
    if (!tags.length) cell.append(element("span", { className: "faint" }, "no release"));
  }

  showRelease(panel) {
    const tag = panel.dataset.tag;
    const { verdict, facts } = this.account(tag);
    const lines = facts.map(([level, mark, text]) => element("li", {}, ...(mark ? [badge(level, mark), " "] : []), text));
    panel.className = `alert ${verdict}`;
    panel.replaceChildren(element("b", {}, `Today: ${words.verdicts[verdict]}`), element("ul", {}, ...lines));

    const aliases = document.getElementById("aliases");
    aliases.querySelector("dd").append(...this.aliasLinks(tag));
    aliases.hidden = !this.aliasesOf(tag).length;

    for (const cell of all("[data-digest]")) {
      if (this.yanked.includes(cell.dataset.digest)) cell.append(" ", badge("failed", "yanked"));
    }
    for (const cell of all("[data-results]")) {
      for (const [kind, status] of Object.entries(this.results[tag]?.[cell.dataset.results] ?? {})) {
        const [old, fresh] = [cell.querySelector(`[data-kind="${kind}"]`), badge(status, `${words.titles[kind]} ${status}`)];
        if (old) old.replaceWith(fresh);
        else cell.append(fresh);
      }
    }
  }
}

const channels = new Map(Object.entries(window.news ?? {}).map(([name, data]) => [name, new News(name, data)]));
for (const marks of all("[data-marks]")) {
  const its = channels.get(marks.closest("[data-channel]").dataset.channel);
  if (its?.places.has(marks.dataset.marks)) marks.replaceChildren(...its.marks(marks.dataset.marks));
}

const today = channels.get(document.body.dataset.channel);
const panel = document.getElementById("soundness");
const thisTag = today?.places.has(panel?.dataset.tag) ? panel.dataset.tag : null;
if (thisTag) today.showRelease(panel);
if (today) {
  all("[data-holders]").forEach((cell) => today.showHolders(cell));
  const title = `All ${today.tags.length} releases`;
  document.getElementById("all-releases")?.replaceChildren(today.folded(title, [...today.tags].reverse()));
}
