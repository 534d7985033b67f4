// A policy's holdings over time: a lane for each node, and a band wherever a slot had no holder.

import {h} from './dom.js';
import {change, state} from './state.js';
import {planned} from './takeovers.js';
import {clock, span} from './words.js';

const ranges = {'1 min': 60, '10 min': 600, '1 h': 3600, '1 d': 86400, all: 0};

// whole is the first round length that takes in every holding, so that the scale seldom changes.
function whole([first], now) {
  const age = first ? (now - Date.parse(first.from ?? first.until)) / 1000 : 0;
  return [20, 60, 240, 600, 1800, 7200, 28800, 86400].find(length => length > age) ?? Math.ceil(age / 345600) * 345600;
}

// A holding whose start nobody recalls is drawn as a short fade, which never reaches back into the one before.
function place(tenures, now, range) {
  const ends = new Map();
  return tenures.map(t => {
    const until = t.until ? Date.parse(t.until) : now;
    const before = ends.get(t.slot);
    const covered = before?.end;
    const from = t.from ? Date.parse(t.from) : Math.max(until - range * 200, covered ?? -Infinity);
    if (!(covered > until)) ends.set(t.slot, {...t, end: until});
    return {...t, start: from, end: until, gap: t.from && covered < from && gapAfter(before, from)};
  });
}

// A gap that somebody asked for is named for its cause, and is no alarm.
const gapAfter = (t, end) => ({start: t.end, end, slot: t.slot, planned: planned(t) && t.ended});

function gapsOf(policy, placed, now) {
  const gaps = placed.map(t => t.gap).filter(Boolean);
  for (let slot = 0; slot < policy.replicas && policy.state !== 'unknown'; slot++) {
    const past = placed.filter(t => t.slot === slot);
    if (past.length && past.every(t => t.until)) gaps.push(gapAfter(past.reduce((a, b) => (b.end > a.end ? b : a)), now));
  }
  return gaps;
}

function story(t) {
  const end = t.ended ? `until ${clock(t.end)} (${t.ended})` : `until it fell silent at about ${clock(t.end)}`;
  return `${t.nodeId} held slot ${t.slot} from ${t.from ? clock(t.start) : 'an unknown time'} ${t.until ? end : 'on'}, with token ${t.token}`;
}

/** @param {import('./types.js').Policy} policy */
export const rangePicker = policy => h('div', {class: 'ranges', role: 'radiogroup', 'aria-label': 'Length of the timelines'},
  Object.entries(ranges).map(([name, range]) => h('label', null,
    h('input', {type: 'radio', name: `range of ${policy.name}`, checked: range === state.range, onchange: () => change({range})}), name)));

export function timeline(policy, now) {
  const range = state.range || whole(policy.tenures, now);
  const at = time => Math.max(0, Math.min(1, 1 - (now - time) / 1000 / range));
  const extent = ({start, end}) => ({'--from': at(start), '--to': at(end)});
  const all = place(policy.tenures, now, range);
  const held = all.filter(t => at(t.end) > 0);
  const gaps = gapsOf(policy, all, now).filter(g => at(g.end) > 0).sort((a, b) => (b.end - b.start) - (a.end - a.start));
  // The longest gaps get the room for their labels.
  const labelled = [];
  for (const gap of gaps) {
    if (labelled.every(other => Math.abs(at(other.end) - at(gap.end)) > 0.25)) labelled.push(gap);
  }
  const lanes = [...new Set([...policy.placements, ...held].map(p => p.nodeId))];
  const tick = fraction =>
    Object.keys(ranges).find(name => ranges[name] === range * fraction) ?? span(range * fraction);

  return h('div', {class: 'timeline', role: 'group', 'aria-label': `Holdings of ${policy.name}`},
    h('div', {class: 'names', 'aria-hidden': 'true'}, lanes.map(name => h('span', {key: name}, name))),
    h('div', {class: 'plot'},
      lanes.map(name => h('div', {class: 'lane', key: name}, held.filter(t => t.nodeId === name).map(t => h('span', {
        class: `tenure ${t.until ? 'past' : 'current'} ${t.from ? '' : 'faded'} ${t.token ? '' : 'provisional'}`,
        role: 'img', title: story(t), 'data-node': name, ...extent(t),
      })))),
      gaps.map(gap => h('span', {
        class: `gap ${gap.planned ? '' : 'bad'} ${at(gap.end) < 0.2 ? 'early' : ''}`, role: 'img', ...extent(gap),
        title: `Slot ${gap.slot} had no holder for ${span((gap.end - gap.start) / 1000)} from ${clock(gap.start)}`,
      }, labelled.includes(gap) && h('b', null, gap.planned || `gap ${span((gap.end - gap.start) / 1000)}`)))),
    h('div', {class: 'axis', 'aria-hidden': 'true'}, [`${tick(1)} ago`, tick(0.5), 'now'].map(text => h('span', null, text))));
}
