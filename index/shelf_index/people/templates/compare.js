
// Compares this release with any other, by the steps of accounts/changes.py over the facts of accounts/files.py.
function loadFile(digest) {
  return new Promise((resolve, reject) => {
    const onload = () => resolve({ digest, ...window.files[digest] });
    const src = `${topPath}${today.channel}/files/${digest}.js`;
    if (window.files?.[digest]) onload();
    else document.head.append(element("script", { src, onload, onerror: () => reject(src) }));
  });
}

function counterpart(file, others) {
  const namesakes = others.filter((other) => other.name === file.name);
  const overlaps = (other) => file.kind === "asset" || other.serves.some((python) => file.serves.includes(python));
  return namesakes.find(overlaps) ?? (namesakes.length === 1 ? namesakes[0] : null);
}

function differing(old, now) {
  const names = Object.keys({ ...now, ...old }).filter((name) => old[name] !== now[name]);
  return names.map((name) => [name, old[name] ?? words.none, now[name] ?? words.none]);
}

function aFew(names) {
  const more = names.length - words.mostNamed;
  return names.slice(0, words.mostNamed).join(", ") + (more > 0 ? ` and ${more.toLocaleString("en")} more` : "");
}

function notCompared(before, after) {
  const names = [];
  for (const [group, facts] of Object.entries({ ...before, ...after })) {
    const isHidden = (name) => facts[name] === words.hidden && before[group][name] === words.hidden;
    if (before[group] && after[group]) names.push(...Object.keys(facts).filter(isHidden));
    else if (words.outcomes.includes(group) || (before.inputs && after.inputs)) names.push(...Object.keys(facts));
  }
  return names.sort();
}

function remarkOn(before, after, inputsDiffer, isWheel) {
  if (!before.inputs !== !after.inputs) return words.remarks.one_record;
  if (!after.inputs) return isWheel && words.remarks.no_records;
  if (before.inputs.pipeline !== after.inputs.pipeline) return words.remarks.other_pipeline;
  return !inputsDiffer && words.remarks.same_inputs;
}

function changed(old, now) {
  const [before, after] = [old.groups, now.groups];
  const groups = Object.keys(after).filter((group) => before[group]);
  const fields = groups.flatMap((group) => differing(before[group], after[group]));
  const rows = fields.filter(([name]) => !fields.some(([other]) => other.startsWith(`${name} (`)));
  const differs = (group) => differing(before[group], after[group]).length > 0;
  const unknown = notCompared(before, after);
  const lacking = (ops, others) => ops.filter((op) => !others.includes(op));
  const list = (title, names) => names.length && rows.push([title, null, aFew(names)]);
  if (old.ops && now.ops) {
    list("binaries gained", lacking(now.ops, old.ops));
    list("binaries lost", lacking(old.ops, now.ops));
  } else unknown.push("binaries");
  list("not recorded for both", unknown);
  const inputsDiffer = groups.some((group) => !words.outcomes.includes(group) && differs(group));
  const remark = remarkOn(before, after, inputsDiffer, now.kind === "wheel");
  return { change: "changed", old, now, rows, remark };
}

async function differences(oldTag, newTag) {
  const [before, after] = [today.digestsIn(oldTag), today.digestsIn(newTag)];
  const only = (digests, others) => Promise.all(digests.filter((digest) => !others.includes(digest)).map(loadFile));
  const [gone, come] = await Promise.all([only(before, after), only(after, before)]);
  const found = come.map((now) => {
    const old = counterpart(now, gone);
    return old ? changed(old, now) : { change: "added", now };
  });
  const removed = gone.filter((old) => !found.some((difference) => difference.old === old));
  found.push(...removed.map((old) => ({ change: "removed", old })));
  const order = ({ old, now }) => `${(now ?? old).name}\0${(now ?? old).pythonTag}`;
  return found.sort((one, other) => (order(one) < order(other) ? -1 : 1));
}

function rowTable(rows) {
  const value = (old, now) => (old === null ? [element("code", {}, now)] : [element("del", {}, old), " → ", element("ins", {}, now)]);
  const body = element("tbody", {}, ...rows.map(([title, old, now]) => factRow(title, ...value(old, now))));
  return rows.length ? element("table", { className: "facts" }, body) : "";
}

function article({ change, old, now, rows = [], remark }) {
  const file = now ?? old;
  const fileLink = (each) => (each ? link(`${today.channel}/files/${each.digest}.html`, each.filename) : "");
  return element(
    "article",
    {},
    element("h3", {}, badge(change, change), ` ${file.name} `, element("small", {}, file.pythonTag)),
    element("p", { className: "files" }, fileLink(old), old && now ? " → " : "", fileLink(now)),
    remark ? element("p", { className: "note" }, remark) : "",
    rowTable(rows),
  );
}

async function comparison(other) {
  const [oldTag, newTag] = [thisTag, other].sort((one, two) => today.places.get(one) - today.places.get(two));
  const named = (tag) => [link(`${tag}/index.html`, tag), " ", ...today.marks(tag)];
  const parts = [element("p", {}, "From ", ...named(oldTag), "to ", ...named(newTag))];
  const command = element("code", {}, `shelf release diff ${oldTag} ${newTag}`);
  try {
    const found = await differences(oldTag, newTag);
    const rows = differing(...[oldTag, newTag].map((tag) => today.settings[today.releases[today.places.get(tag)][2]]));
    parts.push(rowTable(rows), ...found.map(article));
    if (!rows.length && !found.length) parts.push(element("p", {}, words.remarks.same_files));
    const hasKernels = ({ old, now }) => old?.groups.kernels?.kernels && now?.groups.kernels?.kernels;
    if (found.some(hasKernels)) parts.push(element("p", {}, command, " also compares each kernel by itself."));
  } catch (missing) {
    parts.push(element("p", { className: "alert failed" }, `${missing} could not be loaded. Try `, command));
  }
  return parts;
}

const compare = document.getElementById("compare");
if (compare && thisTag) {
  const [select, result] = [document.getElementById("other"), document.getElementById("comparison")];
  const retired = new Set(today.retired);
  const others = today.tags.filter((tag) => tag !== thisTag && !retired.has(tag)).reverse();
  const title = (tag) => {
    const remarks = [...(tag === today.newest ? ["newest"] : []), ...Object.keys(today.account(tag).marks)];
    return `${tag.slice(today.channel.length + 1)} (${remarks.join(", ")})`;
  };
  select.append(new Option("another release…", ""));
  others.forEach((tag) => select.append(new Option(title(tag), tag)));
  select.onchange = async () => {
    const chosen = select.value;
    const parts = chosen ? await comparison(chosen) : [];
    if (select.value === chosen) result.replaceChildren(...parts);
  };
  compare.hidden = !others.length;
  if ("withNewest" in compare.dataset && today.newest === thisTag) {
    result.append(element("p", {}, "It points at the channel's newest release."));
  } else if ("withNewest" in compare.dataset && today.newest) {
    select.value = today.newest;
    select.onchange();
  }
}
