// The list of scenarios, and the one that is open.

function badge(scenario) {
  return scenario.failures.length > 0 ? element('b.fail', {}, 'FAIL') : element('b.pass', {}, 'PASS');
}

function drawFindings(findings, style, prefix) {
  const mostOpen = 5;
  const draw = (finding) => element(
      `div.${style}`, {}, element('b', {}, prefix + finding.kind), ' ', element('span.note', {}, finding.place),
      element('pre', {}, finding.message));
  if (findings.length <= mostOpen) return findings.map(draw);
  const summary = element('summary', {}, `and ${findings.length - mostOpen} more`);
  const rest = element('details', {ontoggle: () => fill(rest, summary, findings.slice(mostOpen).map(draw))}, summary);
  return [findings.slice(0, mostOpen).map(draw), rest];
}

function drawScenario(scenario, maps) {
  return [
    element('h2', {}, badge(scenario), ' ', scenario.name),
    note(`${scenario.place} ${scenario.checked}`),
    drawFindings(scenario.failures, 'failure', ''),
    drawFindings(scenario.expectedFailures, 'expected', 'as expected: '),
    drawFindings(scenario.warnings, 'warning', 'warning: '),
    moduleSection(scenario),
    ruleSection(scenario),
    planSection(scenario, maps),
    timelineSection(scenario),
    usageSection(scenario),
    tensorSection(scenario, maps),
  ];
}

function drawHeader(report, failed) {
  const notRun = report.scenarios.reduce((sum, scenario) => sum + scenario.notRun, 0);
  return element(
      'header', {}, element('h1', {}, 'shardsim'), failed > 0 && element('b.fail', {}, `${failed} failed`),
      report.errors.length > 0 && element('b.fail', {}, counted(report.errors.length, 'input error')),
      element('b.pass', {}, `${report.scenarios.length - failed} passed`),
      notRun > 0 && element('b.skip', {}, `${counted(notRun, 'value check')} NOT run`),
      element('span.note', {}, `backend ${report.backend}, seed ${report.seed}`));
}

function drawReport(report) {
  const failed = report.scenarios.filter((scenario) => scenario.failures.length > 0);
  const scenarios = [...failed, ...report.scenarios.filter((scenario) => scenario.failures.length === 0)];
  const main = element('main');
  const links = scenarios.map((scenario, i) => element('a', {href: `#${i}`}, badge(scenario), ' ', scenario.name));
  const search = element('input', {
    type: 'search',
    placeholder: 'Find a scenario',
    oninput: () => links.forEach((link, i) => link.hidden = !scenarios[i].name.includes(search.value)),
  });
  const open = () => {
    const index = Number(location.hash.slice(1)) in scenarios ? Number(location.hash.slice(1)) : 0;
    links.forEach((link, i) => link.classList.toggle('chosen', i === index));
    fill(main, scenarios.length > 0 && drawScenario(scenarios[index], report.maps));
    window.scrollTo(0, 0);
  };
  window.onhashchange = open;
  open();
  const errors = report.errors.map((message) => ({kind: 'input error', message}));
  document.body.append(
      drawHeader(report, failed.length), element('aside', {}, drawFindings(errors, 'failure', '')),
      element(
          'div.columns', {}, scenarios.length > 1 && element('nav', {}, scenarios.length > 12 && search, links), main));
}

drawReport(JSON.parse(document.getElementById('data').textContent));
