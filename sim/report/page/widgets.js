// Users' words reach the page only as text nodes and attribute values, never as markup.

/** `tag` may carry classes, as in "td.pass". Children are nodes, strings or lists of them; false ones are skipped. */
function element(tag, properties, ...children) {
  const [name, ...classes] = tag.split('.');
  const node = Object.assign(document.createElement(name), properties);
  node.classList.add(...classes.filter(Boolean));
  return fill(node, children);
}

function fill(node, ...children) {
  node.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child) node.append(child);
  }
  return node;
}

function section(id, title, ...children) {
  return element('section', {id}, element('h3', {}, title), children);
}

function note(text) {
  return element('p.note', {}, text);
}

function counted(count, noun) {
  return `${count.toLocaleString('en')} ${noun}${count === 1 ? '' : 's'}`;
}

function describeBytes(bytes) {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB'];
  const power = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${Number((bytes / 1024 ** power).toPrecision(4))} ${units[power]}`;
}

function greatest(values) {
  return values.reduce((a, b) => Math.max(a, b), 0);
}

/** Neighbouring numbers get hues that are far apart. */
function tint(number) {
  return `hsl(${(210 + number * 137.5) % 360} 70% 86%)`;
}

/** Shows one of `items` at a time. A long list can be narrowed by typing. */
function chooser(what, items, labelOf, draw) {
  const mostListed = 500;
  const view = element('div');
  const show = () => fill(view, select.value ? draw(items[select.value]) : note('Nothing matches.'));
  const select = element('select', {ariaLabel: what, onchange: show});
  const labels = items.map(labelOf);
  const list = (wanted) => {
    const matches = [...labels.keys()].filter((i) => labels[i].includes(wanted));
    const rest = matches.length - mostListed;
    fill(
        select, matches.slice(0, mostListed).map((i) => element('option', {value: i}, labels[i])),
        rest > 0 && element('option', {disabled: true}, `and ${rest} more; type to narrow the list`));
    show();
  };
  list('');
  const search = element('input', {type: 'search', placeholder: `Find a ${what}`, oninput: () => list(search.value)});
  return [items.length > 1 && element('div.controls', {}, select, items.length > 12 && search), view];
}

/** Calls `draw` with the start of a window of `size` out of `count`. The slider is left out where all fit. */
function slider(what, count, size, start, draw) {
  const last = Math.max(0, count - size);
  const input = element('input', {type: 'range', min: 0, max: last, oninput: () => draw(Number(input.value))});
  input.value = start;
  draw(Number(input.value));
  return last > 0 && element('label', {}, `${what} `, input);
}

/** Calls `find` with the rank that is typed, or with -1 when the box is empty. */
function rankFinder(find) {
  const input = element('input', {
    type: 'number',
    min: 0,
    placeholder: 'Find a rank',
    oninput: () => find(input.value === '' ? -1 : Number(input.value)),
  });
  return input;
}
