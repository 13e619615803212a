// Each entry's rules as a grid: inputs down the side, outputs along the top.

function drawVerdict(rule) {
  const special = rule.brokenBy.length > 0 ? `; broken by ${rule.brokenBy.join(', ')}` : '';
  const replay = rule.counterexample &&
      element('details', {}, element('summary', {}, 'As a scenario, which fails when it is saved and run'),
              element('pre.replay', {}, rule.counterexample));
  return [
    element('h4', {}, `${rule.rule}: ${rule.verdict}`),
    note((rule.proof ? 'Proved, and held in ' : '') + counted(rule.trials, 'trial') + special),
    rule.proof && element('pre.proof', {}, rule.proof),
    rule.unprovedBecause && element('pre.proof', {}, `Only tested: ${rule.unprovedBecause}`),
    rule.explanation && element('pre', {}, rule.explanation),
    replay,
  ];
}

function drawGrid(rules) {
  const mostRows = 24;
  const rows = new Map();
  const columns = new Set();
  for (const rule of rules) {
    const [inputs, outputs] = rule.rule.split(' -> ');
    if (!rows.has(inputs)) rows.set(inputs, new Map());
    rows.get(inputs).set(outputs, rule);
    columns.add(outputs);
  }

  const detail = element('div.verdict');
  const table = element('table.grid');
  const open = (rule, button) => {
    table.querySelectorAll('.chosen').forEach((other) => other.classList.remove('chosen'));
    button.classList.add('chosen');
    fill(detail, drawVerdict(rule));
  };
  const button = (rule) => element(
      `button.${rule.verdict}.${
          rule.proof               ? 'proved' :
              rule.unprovedBecause ? 'tested' :
                                     ''}.${rule.isBlamed ? 'blamed' : ''}`,
      {title: rule.rule, onclick: (event) => open(rule, event.target)}, rule.verdict);
  const cell = (rule) => element('td', {}, rule && button(rule));
  const draw = (shown) => fill(
      table, element('tr', {}, element('th', {}, 'in \\ out'), [...columns].map((name) => element('th', {}, name))),
      shown.map(
          ([name, row]) => element('tr', {}, element('th', {}, name), [...columns].map((c) => cell(row.get(c))))));

  const all = [...rows];
  const holding =
      all.filter(([, row]) => [...row.values()].some((rule) => rule.isBlamed || rule.verdict !== 'invalid'));
  const isLong = all.length > mostRows && holding.length < all.length;
  draw(isLong ? holding : all);
  const toggle = element('input', {type: 'checkbox', onchange: () => draw(toggle.checked ? all : holding)});
  const first =
      ['.blamed', '.even, .nonempty', '.invalid', 'button'].map((kind) => table.querySelector(kind)).find(Boolean);
  if (first) first.click();
  return [
    element('h4', {}, rules[0].call),
    isLong &&
        element('label', {}, toggle, ` Show the ${counted(all.length - holding.length, 'row')} where nothing holds`),
    element('div.beside', {}, element('div.scroll', {}, table), detail),
    rules.some((rule) => rule.verdict !== 'invalid') &&
        note('A tick marks a rule that is proved, and a question mark one that is only tested.'),
    rules.length < rows.size * columns.size &&
        note('A blank is a rule that the entry does not name, or one of very many that were refuted.'),
  ];
}

function ruleSection(scenario) {
  const entries = new Map();
  for (const rule of scenario.rules) {
    if (!entries.has(rule.entry)) entries.set(rule.entry, []);
    entries.get(rule.entry).push(rule);
  }
  const hasFailed = (rules) => rules.some((rule) => rule.isBlamed);
  const label = (rules) => `${hasFailed(rules) ? 'FAIL ' : ''}rules[${rules[0].entry}]: ${rules[0].call}`;
  const ordered = [...entries.values()].sort((a, b) => hasFailed(b) - hasFailed(a));
  return entries.size > 0 && section('rules', 'Rules', chooser('rule entry', ordered, label, drawGrid));
}
