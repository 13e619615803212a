// Which ranks hold which blocks: of a program's tensors, and at each step of a plan.

function drawBlock([label, holders, firstRank]) {
  if (!label) return element('td.gap', {}, '…');
  const cell = element(firstRank < 0 ? 'td.lost' : 'td', {title: holders}, label);
  if (firstRank >= 0) cell.style.background = tint(firstRank);
  return cell;
}

function drawMap(map) {
  const width = map.columns.length;
  const rows = map.rows.map(
      (heading, row) => element(
          'tr', {}, element('th', {}, heading), map.blocks.slice(row * width, (row + 1) * width).map(drawBlock)));
  const headings = element('tr', {}, element('th'), map.columns.map((heading) => element('th', {}, heading)));
  return element(
      'figure', {}, element('figcaption', {}, map.title), width > 0 && element('table.blocks', {}, headings, rows),
      map.notes.map(note));
}

function drawMove(move, maps) {
  const least = move.changesMesh ? 'direct sends need' : 'the neediest rank lacks';
  const bound = move.lowerBound === null ? '' : `; ${least} ${describeBytes(move.lowerBound)}`;
  const drawFrame = ({step, map}) =>
      element('div.frame', {}, step && element('div.step', {}, step.replace(/, (?=\d)/, '\n')), drawMap(maps[map]));
  return [
    note(`${move.tensor}. A rank moves at most ${describeBytes(move.bytes)}${bound}. Cells name the ranks.`),
    move.complaint && element('pre.failure', {}, move.complaint),
    element('div.frames', {}, move.frames.map(drawFrame)),
  ];
}

function planSection(scenario, maps) {
  // What failed comes first, and what needs no step last.
  const moves = [...scenario.moves].sort(
      (a, b) => Boolean(b.complaint) - Boolean(a.complaint) || b.frames.length - a.frames.length);
  const label = (move) =>
      `${move.complaint ? 'FAIL ' : ''}[${move.from.join(', ')}] -> [${move.to.join(', ')}], ${move.tensor}`;
  return moves.length > 0 &&
      section(
             'plans', 'Plans', chooser('plan', moves, label, (move) => drawMove(move, maps)),
             scenario.movesLeftOut > 0 &&
                 note(`${counted(scenario.movesLeftOut, 'more move')} ran, and are not drawn.`));
}

function tensorSection(scenario, maps) {
  const label = (tensor) => `${tensor.name} ${maps[tensor.map].title}, line ${tensor.line}`;
  const draw = (tensor) => [note(`${tensor.name}: ${tensor.description}`), drawMap(maps[tensor.map])];
  return scenario.tensors.length > 0 && section('tensors', 'Tensors', chooser('tensor', scenario.tensors, label, draw));
}
