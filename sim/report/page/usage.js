// Memory and traffic by rank: a square for each rank, and a row for each set of like ranks.

const measures = [
  {name: 'peak memory', of: (set) => set.peak},
  {name: 'parameters', of: (set) => set.parameters},
  {name: 'traffic', of: (set) => set.traffic.reduce((sum, entry) => sum + entry.bytes, 0)},
];

function drawHeat(sets, measure, choose) {
  const ranks = sets.reduce((sum, set) => sum + set.ranks.length, 0);
  const across = ranks <= 32 ? ranks : 2 ** Math.ceil(Math.log2(ranks) / 2 + 1);
  const side = Math.max(1, Math.min(28, Math.floor(900 / across)));
  const canvas = element('canvas', {width: across * side, height: Math.ceil(ranks / across) * side});
  const pen = canvas.getContext('2d');
  const most = greatest(sets.map(measure.of));
  const least = sets.map(measure.of).reduce((a, b) => Math.min(a, b));
  const size = side > 5 ? side - 1 : side;
  for (const set of sets) {
    pen.fillStyle = `hsl(212 65% ${78 - 45 * (most > least ? (measure.of(set) - least) / (most - least) : 0.5)}%)`;
    for (const rank of set.ranks) pen.fillRect(rank % across * side, Math.floor(rank / across) * side, size, size);
  }
  canvas.onclick = (event) => choose(Math.floor(event.offsetY / side) * across + Math.floor(event.offsetX / side));
  const scale = most > least ?
      `${describeBytes(most)} on the darkest, and ${describeBytes(most - least)} less on the palest` :
      `${describeBytes(most)} on every rank`;
  return [element('div.scroll', {}, canvas), note(`${scale}; a square for each rank, ${across} to a row.`)];
}

function describeTraffic(entry) {
  const time = entry.seconds === null ? '' : `, est. ${Number(entry.seconds).toPrecision(3)} s`;
  return `${entry.name}: ${counted(entry.calls, 'call')}, ${describeBytes(entry.bytes)}${time}`;
}

function describePeak(set) {
  const held = Object.entries(set.at_peak).filter(([, bytes]) => bytes > 0);
  return held.map(([use, bytes]) => `${use.replace('_', ' ')}: ${describeBytes(bytes)}`);
}

function drawUsage(sets, shown) {
  const cell = (set, measure) => element(
      'td', {}, describeBytes(measure.of(set)),
      element('meter', {max: Math.max(1, greatest(sets.map(measure.of))), value: measure.of(set)}));
  const row = (set) => element(
      'tr', {}, element('th', {}, set.name), measures.map((measure) => cell(set, measure)),
      element('td', {}, set.traffic.map((entry) => element('div', {}, describeTraffic(entry)))),
      element('td', {}, describePeak(set).map((part) => element('div', {}, part))));
  const headings = ['', ...measures.map((measure) => measure.name), 'by collective', 'at the peak'];
  return element('table.usage', {}, element('tr', {}, headings.map((name) => element('th', {}, name))), shown.map(row));
}

function usageSection(scenario) {
  const mostRows = 12;
  const sets = scenario.memory;
  if (sets.length === 0) return false;
  const rows = element('div.scroll');
  const list = (rank) => {
    const shown = rank < 0 ? sets.slice(0, mostRows) : sets.filter((set) => set.ranks.includes(rank));
    const rest =
        rank < 0 && sets.length > mostRows && `${counted(sets.length - mostRows, 'more set')} need no more memory.`;
    fill(rows, shown.length > 0 ? drawUsage(sets, shown) : note(`There is no rank ${rank}.`), rest && note(rest));
  };
  const finder = rankFinder(list);
  const choose = (rank) => {
    finder.value = rank;
    list(rank);
  };
  list(-1);
  return section(
      'usage', 'Memory and traffic by rank',
      note('Counted from shapes. Views are free, and a collective counts as its largest member.'),
      chooser('measure', measures, (measure) => measure.name, (measure) => drawHeat(sets, measure, choose)),
      element('div.controls', {}, finder), rows);
}
