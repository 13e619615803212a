// A launched script's modules and parameters as a tree, with each one's error against the one-process run.

/** Containers that are never called, such as a ModuleList, have no entry of their own. */
function moduleTree(entries) {
  const newNode = (label) => ({label, children: new Map(), entry: null, holdsDeparture: false});
  const root = newNode('model');
  for (const entry of entries) {
    let node = root;
    for (const label of entry.name ? entry.name.split('.') : []) {
      node.holdsDeparture = node.holdsDeparture || entry.departs;
      if (!node.children.has(label)) node.children.set(label, newNode(label));
      node = node.children.get(label);
    }
    node.entry = entry;
  }
  return root;
}

function drawModule(node, depth) {
  const entry = node.entry;
  const what = entry && (entry.type ? 'output' : 'gradient');
  const error = entry &&
      (entry.error === null ? element('span.note', {}, `${what} not compared`) :
                              element(`b.${entry.departs ? 'fail' : 'pass'}`, {}, `${what} ${entry.error}`));
  const line =
      [element('span.label', {}, node.label), entry && entry.type && element('span.note', {}, entry.type), error];
  if (node.children.size === 0) return element('div.module', {}, line);
  return element(
      'details', {open: depth < 2 || node.holdsDeparture}, element('summary.module', {}, line),
      [...node.children.values()].map((child) => drawModule(child, depth + 1)));
}

function moduleSection(scenario) {
  if (!scenario.training && scenario.tree.length === 0) return false;
  return section(
      'modules', 'Modules', scenario.training && element('pre', {}, scenario.training), scenario.tree.length > 0 && [
        note('Relative errors at the step that fails, or else the first. That of an output is an estimate.'),
        element('div.tree', {}, drawModule(moduleTree(scenario.tree), 0)),
      ]);
}
