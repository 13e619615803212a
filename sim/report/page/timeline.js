// Each rank's collectives and messages, in its own order, through a window that slides.

// Red and amber are kept for the marks.
const hues = {
  all_gather: 205,
  reduce_scatter: 140,
  all_reduce: 265,
  all_to_all: 175,
  send: 90,
  isend: 90,
  irecv: 230,
  recv: 230
};

function drawCall(scenario, lane, number, detail) {
  const call = scenario.calls[lane.calls[number - lane.first]];
  if (!call) return element('td.gap', {title: number < lane.count ? 'left out' : ''}, number < lane.count && '…');
  const [kind, partner, subject, description] = call;
  const mark = number === lane.markedCall ? lane.mark : '';
  const isUnreached = lane.mark && number > lane.markedCall;
  const awaited = lane.ranks.length === 1 ? `waits for rank ${lane.awaited}` : 'waits';
  const badge = {mismatch: 'mismatch', cycle: `cycle: ${awaited}`, waits: awaited}[mark];
  const button = element(
      `button.${mark}.${isUnreached ? 'unreached' : ''}`,
      {title: description, onclick: () => fill(detail, `rank ${lane.ranks[0]}, call ${number}: ${description}`)},
      element('b', {}, kind), element('span', {}, partner), element('span', {}, subject),
      mark && element('em', {}, badge));
  if (!mark) button.style.background = `hsl(${hues[kind] || 0} ${kind in hues ? 60 : 0}% 87%)`;
  return element('td', {}, button);
}

function timelineSection(scenario) {
  const width = 7;
  const height = 16;
  const lanes = scenario.lanes;
  if (lanes.length === 0) return false;
  const length = greatest(lanes.map((lane) => lane.count));
  const table = element('table.timeline');
  const detail = note('Choose a call to read it. In a lane of several ranks, it is described as the first makes it.');
  const view = {call: 0, lane: 0, rank: -1};
  const move = (key) => (value) => {
    view[key] = value;
    const numbers = Array.from({length: Math.min(width, length)}, (_, i) => view.call + i);
    const shown =
        view.rank < 0 ? lanes.slice(view.lane, view.lane + height) : lanes.filter((l) => l.ranks.includes(view.rank));
    const row = (lane) => element(
        'tr', {}, element('th', {}, lane.name), numbers.map((number) => drawCall(scenario, lane, number, detail)));
    fill(
        table, element('tr', {}, element('th', {}, 'call'), numbers.map((number) => element('th', {}, `${number}`))),
        shown.map(row), shown.length === 0 && element('caption.note', {}, `No lane has rank ${view.rank}.`));
  };

  const withMark = (mark) => lanes.findIndex((lane) => lane.mark === mark);
  const fault = ['mismatch', 'cycle', 'waits'].map(withMark).find((index) => index >= 0);
  const controls = element(
      'div.controls', {},
      slider(
          counted(length, 'call'), length, width, fault === undefined ? 0 : lanes[fault].markedCall - 3, move('call')),
      slider(counted(lanes.length, 'lane'), lanes.length, height, (fault || 0) - 3, move('lane')),
      greatest(lanes.map((lane) => greatest(lane.ranks))) >= height && rankFinder(move('rank')));
  return section(
      'timeline', 'Collectives by rank', controls, element('div.scroll', {}, table), detail,
      scenario.lanesLeftOut > 0 && note(`${counted(scenario.lanesLeftOut, 'more lane')} are not drawn.`));
}
