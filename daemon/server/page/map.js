// The nodes: a map of who hears whom, and a list.

import {action, drain, undrain, whyOff} from './actions.js';
import {h} from './dom.js';
import {nodeWarnings} from './triage.js';
import {note, span} from './words.js';

const radius = 23;

function arrange(nodes) {
  const ring = Math.max(112, nodes.length * 13);
  const points = new Map(nodes.map((node, i) => {
    const angle = 2 * Math.PI * i / nodes.length;
    return [node.name, {x: 1.2 * ring * Math.sin(angle), y: -ring * Math.cos(angle), node}];
  }));
  const bottom = Math.max(...[...points.values()].map(p => p.y));
  return {points, box: [-1.2 * ring - 50, -ring - 46, 2.4 * ring + 100, ring + bottom + 92].join(' ')};
}

// segment runs from the rim of one node to the rim of another, aside from the line between their centres.
function segment(from, to, aside) {
  const length = Math.hypot(to.x - from.x, to.y - from.y);
  const [dx, dy] = [(to.x - from.x) / length, (to.y - from.y) / length];
  const at = (along, across = 0) => `${from.x + dx * along - dy * (aside + across)} ${from.y + dy * along + dx * (aside + across)}`;
  const [start, middle, end] = [radius + 5, length / 2, length - radius - 5];
  return {
    line: `M${at(start)}L${at(end)}`,
    head: `M${at(end - 7, 4)}L${at(end)}L${at(end - 7, -4)}`,
    cross: `M${at(middle - 5, -5)}L${at(middle + 5, 5)}M${at(middle - 5, 5)}L${at(middle + 5, -5)}`,
  };
}

function path(p, points) {
  const [a, b] = [points.get(p.a), points.get(p.b)];
  const group = (kind, title, attributes, ...shapes) =>
    h('g', {class: `path ${kind}`, key: `${p.a} ${p.b}`, ...attributes}, h('title', null, title), shapes);
  const stroke = (kind, d) => h('path', {class: kind, d});
  const {line, cross} = segment(a, b, 0);
  if (!a.node.online || !b.node.online) return group('silent', `${p.a} and ${p.b}: one does not answer`, null, stroke('line', line));
  if (p.aToB && p.bToA) return group('direct', `${p.a} and ${p.b}: ${span(p.roundTripSeconds)}`, null, stroke('line', line));
  if (!p.aToB && !p.bToA) {
    return p.heard ?
      group('relayed', `${p.a} and ${p.b} meet only through ${p.relays.join(', ') || 'a relay'}`, null, stroke('line', line)) :
      group('cut', `${p.a} and ${p.b} do not hear each other`, null, stroke('lost', line), stroke('cross', cross));
  }
  const [from, to] = p.aToB ? [b, a] : [a, b];
  const [lost, kept] = [segment(from, to, 5), segment(to, from, 5)];
  return group('one-way', `${from.node.name} does not reach ${to.node.name} directly`, {'data-from': from.node.name, 'data-to': to.node.name},
    stroke('line', kept.line + kept.head), stroke('lost', lost.line), stroke('cross', lost.cross + lost.head));
}

function dot({x, y, node}) {
  const short = node.name.length <= 5;
  const role = node.leader ? 'leader' : node.roles.includes('controller') ? 'controller' : node.holds.length ? 'holder' : node.drained ? 'drained' : node.roles.at(-1);
  const caption = short ? (node.online ? role : 'silent') : node.name.replace(/^(.{7}).{2,}(.{7})$/, '$1…$2');
  return h('g', {class: `dot ${!node.online ? 'silent' : node.holds.length ? 'holds' : ''}`, key: node.name, transform: `translate(${x} ${y})`},
    h('title', null, node.name),
    h('circle', {r: radius}),
    h('text', {class: 'name', y: 4.5}, short ? node.name : `…${node.name.slice(-3)}`),
    h('text', {class: 'caption', y: y < 0 ? -radius - 7 : radius + 15}, caption));
}

function map(view) {
  const {points, box} = arrange(view.nodes);
  return h('div', {class: 'card map'},
    h('svg', {viewBox: box, role: 'img', 'aria-label': 'The paths between nodes. Any that is lost is listed with the nodes.'},
      h('g', {class: 'paths'}, view.paths.map(p => path(p, points))),
      h('g', {class: 'dots'}, [...points.values()].map(dot))),
    h('ul', {class: 'legend', 'aria-hidden': 'true'}, ['direct', 'relayed', 'lost'].map(kind => h('li', {class: kind}, kind))));
}

function row(node) {
  const work = [node.roles.join(', '), node.holds.length > 3 ? `holds ${node.holds.length}` : node.holds.length > 0 && `holds ${node.holds.join(', ')}`];
  return h('li', {key: node.name, 'data-node': node.name},
    h('div', null,
      h('b', {class: `state ${node.online ? 'good' : 'bad'}`, title: node.addresses.join(', ')}, node.name),
      !node.online && h('span', {class: 'badge bad', key: 'silent'}, 'does not answer'),
      node.controllerVoter && h('span', {class: 'badge', key: 'vote', title: 'Among the controllers'}, node.leader ? 'leader' : 'voter'),
      node.drained && h('span', {class: 'badge warn', key: 'drained'}, 'drained'),
      node.updatePhase && h('span', {class: 'badge busy', key: 'upgrade', title: node.updateWaitingFor?.join(', ')}, `upgrade: ${node.updatePhase.replaceAll('_', ' ')}`),
      h('p', null, work.filter(Boolean).join(' · '))),
    node.roles.includes('runner') && (node.drained ? action('Undrain', node.name, undrain) : action('Drain', node.name, drain)));
}

/** @param {import('./types.js').View} view */
export const nodes = view => h('section', {class: 'network', id: 'nodes', tabindex: -1, 'aria-labelledby': 'nodes-title'},
  h('div', {class: 'heading'}, h('h2', {id: 'nodes-title'}, 'Nodes')),
  h('div', {class: 'card nodes'},
    h('ul', null, [...view.nodes].sort((a, b) => Number(a.online) - Number(b.online)).map(row)),
    whyOff(),
    h('div', {class: 'notes'}, nodeWarnings(view).map(w => note(w, 'warn')))),
  h('div', {class: 'heading'}, h('h2', null, 'Who hears whom')),
  map(view));
