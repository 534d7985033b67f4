// One policy's card.

import {amend, move} from './actions.js';
import {h} from './dom.js';
import {timeline} from './timeline.js';
import {clock, prose, seconds, span} from './words.js';

export const tones = {serving: 'good', degraded: 'warn', starting: 'warn', unknown: 'warn', down: 'bad'};

const dataTones = {protected: 'good', waiting: 'bad'};

// A policy whose every copy takes traffic is still degraded while its mirror is not protected.
export const shortOfData = policy => policy.state === 'degraded' && policy.ready >= policy.replicas && Boolean(policy.data?.reason);

export const atRisk = policy => policy.state === 'serving' && policy.failover.state === 'at_risk';

const toneOf = policy => (atRisk(policy) ? 'warn' : tones[policy.state] ?? '');

export const needsALook = policy => policy.warnings.length > 0 || ['warn', 'bad'].includes(toneOf(policy));

export const note = (reason, tone) => h('p', {class: `note ${tone}`},
  prose(reason.message),
  reason.changeAt && `; the mode changes at ${clock(reason.changeAt)}`,
  ' ', h('small', null, reason.code));

// drainGauges runs many times a second. Between two answers a lease can only be taken to drain.
export function drainGauges(elapsed) {
  for (const gauge of document.querySelectorAll('.gauge')) {
    const left = Math.max(0, gauge.dataset.left - elapsed);
    const share = Math.min(1, left / gauge.dataset.full);
    gauge.firstChild.style.setProperty('--share', share);
  }
}

function holder(policy, held, now) {
  const room = policy.headrooms.find(r => r.slot === held.slot && r.nodeId === held.holderNodeId);
  const share = room ? room.leftSeconds / room.fullSeconds : 1;
  const needsDisk = policy.placements.some(p => p.nodeId === held.holderNodeId && p.nodeState === 'waiting_for_disk');
  const [state, tone] =
    room?.silent ? ['silent', 'bad'] :
    share < 0.5 && room.fullSeconds - room.leftSeconds > 1 ? ['not renewing', share < 0.3 ? 'bad' : 'warn'] :
    !held.token ? ['provisional', 'warn'] :
    held.mends ? ['only fills its peer', 'warn'] :
    held.ready ? ['ready', 'good'] : [needsDisk ? 'waiting for its disk' : 'not ready', 'warn'];
  const caption = room?.silent ? 'until the slot is free' : 'of lease left';
  return h('div', {class: `holder ${tone}`, key: `${held.slot} ${held.holderNodeId}`, 'data-node': held.holderNodeId},
    h('div', {class: 'who'},
      h('b', null, held.holderNodeId),
      h('span', {title: `Fencing token ${held.token}, since ${clock(held.holderSince)}`},
        policy.replicas > 1 && `slot ${held.slot} · `, h('em', null, state),
        ` · held ${span(Math.max(1, Math.round((now - Date.parse(held.holderSince)) / 1000))).replace('.0', '')}`)),
    room ? [
      h('div', {
        class: 'gauge', role: 'meter', 'aria-label': `Seconds ${caption} on ${held.holderNodeId}`,
        'aria-valuemin': 0, 'aria-valuemax': room.fullSeconds, 'aria-valuenow': room.leftSeconds.toFixed(1),
        'data-left': room.leftSeconds, 'data-full': room.fullSeconds,
      }, h('i')),
      h('div', {class: 'left'}, h('b', null, `${room.leftSeconds.toFixed(room.fullSeconds < 1 ? 2 : 1)} s`), h('span', null, caption)),
    ] : h('span', {class: 'unfenced'}, 'runs without a lease'));
}

const chip = (text, tone, detail) => h('span', {class: `chip ${tone}`}, text, detail && h('small', null, ` ${detail}`));

const fact = (name, values) => values.length > 0 && h('div', {key: name, 'data-fact': name}, h('dt', null, name), h('dd', null, values));

function dataBadge({state, syncPercent}) {
  return h('span', {class: `badge ${dataTones[state] ?? 'warn'}`, key: 'data', 'data-data': state, title: 'The mirror'},
    `data ${state}`, syncPercent !== undefined && ` ${syncPercent}%`);
}

// A spare with no copy is no trouble while two others have the data.
function replicaChip({nodeId, replica}, data) {
  if (!replica) return chip(nodeId, 'warn', data.inSync?.includes(nodeId) ? 'in sync, silent' : 'silent');
  if (replica.promotable) return chip(nodeId, replica.problem ? 'warn' : '', ['in sync', replica.problem?.message].filter(Boolean).join('; '));
  const tone = replica.problem ? 'bad' : data.state === 'protected' ? '' : 'warn';
  return chip(nodeId, tone, `${replica.state.replaceAll('_', ' ')}: ${replica.why}`);
}

function facts(policy, nodes) {
  const {lease} = policy;
  const {margin, reachable, required} = lease.voterMargin;
  const leased = lease.mode !== 'legacy';
  const {standbys} = policy.failover;
  // The other rows have those that are excluded, or lack a mirror's data.
  const unready = policy.placements.filter(p =>
    p.notReady && !['spare', 'data_degraded'].includes(p.notReady.code) && !lease.excludedNodes.some(e => e.nodeId === p.nodeId));
  const online = name => nodes.some(n => n.name === name && n.online);
  return h('dl', {class: 'facts'},
    fact('Standbys', standbys.length ? standbys.map(name => chip(name, '')) : ['none']),
    fact('Not ready', unready.map(p => chip(p.nodeId, 'warn', p.notReady.code))),
    policy.data?.state && fact('Mirror', policy.placements.filter(p => p.replica || p.state === 'unknown').map(p => replicaChip(p, policy.data))),
    fact('Voters', lease.voters.map(name =>
      chip(name, online(name) ? '' : 'bad', [name === lease.witness?.nodeId && 'witness', !online(name) && 'silent'].filter(Boolean).join(', ')))),
    leased && fact('Margin', [h('span', {class: margin > 0 ? '' : `toned ${margin < 0 ? 'bad' : 'warn'}`},
      h('b', null, String(margin)), ` · ${reachable} in reach, ${required} needed`)]),
    leased && fact('Takeover', [`${span(seconds(lease.takeover))} · rides out ${span(seconds(lease.rideOut))}`]),
    fact('Excluded', lease.excludedNodes.map(e => chip(e.nodeId, 'warn', e.reason))),
    fact('Kept serving', lease.retainedHolders.map(r => chip(r.holderNodeId, r.confirmed ? '' : 'warn', r.confirmed ? 'confirmed' : 'not yet confirmed'))));
}

export function card(policy, view, range) {
  const {lease} = policy;
  const now = Date.parse(view.at);
  const act = (label, open) => h('button', {
    key: label, 'data-action': label, 'aria-label': `${label}: ${policy.name}`, disabled: Boolean(view.readOnly), onclick: () => open(policy, view.nodes),
  }, label);
  const where = [policy.workload, policy.address, ...policy.routes.map(r => `${r.listen} → ${r.port}/${r.protocol}`)];
  return h('article', {class: 'card', key: policy.name, 'data-policy': policy.name},
    h('header', null,
      h('div', {class: 'title'},
        h('h3', null, policy.name),
        h('span', {class: `state ${toneOf(policy)}`}, policy.state, atRisk(policy) && ', at risk', policy.replicas > 1 && ` ${policy.ready}/${policy.replicas}`),
        policy.data?.state && dataBadge(policy.data),
        h('span', {class: `badge ${lease.mode === 'lease' ? '' : 'warn'}`, key: 'mode', title: 'Mode'}, lease.mode),
        h('span', {class: `badge ${lease.partitionMode === 'strict' ? '' : 'warn'}`, key: 'split', title: 'Partition mode'}, lease.partitionMode),
        h('p', {class: 'workload'}, where.filter(Boolean).join(' · '))),
      h('div', {class: 'buttons'}, act('Move', move), act('Settings', amend))),
    h('div', {class: 'holders'}, lease.holders.length ? lease.holders.map(held => holder(policy, held, now)) :
      h('p', {class: 'vacant'}, policy.state === 'unknown' ? 'No holder is in reach.' : 'Nobody holds a slot.')),
    timeline(policy, now, range),
    facts(policy, view.nodes),
    h('div', {class: 'notes'},
      view.operations.filter(op => op.policy === policy.name).map(op =>
        note({message: `${op.kind}: ${op.message || op.state}`, code: op.total > 1 ? `${op.done}/${op.total}` : ''}, 'busy')),
      lease.reason && note(lease.reason, policy.state === 'down' ? 'bad' : 'busy'),
      policy.failover.reason && policy.failover.reason.message !== lease.reason?.message && note(policy.failover.reason, 'warn'),
      // What is wrong with a node or a path is said once, beside the map.
      policy.warnings.filter(w => w.message !== lease.reason?.message && !view.nodes.some(n => n.warnings.some(other => other.code === w.code))).map(w => note(w, 'warn'))));
}
