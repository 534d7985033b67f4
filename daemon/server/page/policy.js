// What an opened policy shows: its trouble in full, its holders, its past and its settings.

import {action, amend, move, whyOff} from './actions.js';
import {crash} from './crash.js';
import {h} from './dom.js';
import {takeovers} from './takeovers.js';
import {rangePicker, timeline} from './timeline.js';
import {pendingSetting, reasons} from './triage.js';
import {ago, clock, elapsed, note, seconds, span, spell} from './words.js';

/** @import {Policy, View} from './types.js' */

const takeoversShown = 3;

// drainGauges runs many times a second. Between two answers a lease can only be taken to drain.
export function drainGauges(elapsed) {
  for (const gauge of /** @type {NodeListOf<any>} */ (document.querySelectorAll('.gauge'))) {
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
        ` · held ${elapsed(held.holderSince, now)}`)),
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

// A mode that some node has not had is not shown as the policy's.
function partitionChip(policy) {
  const {partitionMode} = policy.lease;
  const pending = pendingSetting(policy);
  if (!pending) return chip(partitionMode, partitionMode === 'strict' ? '' : 'warn');
  return chip(`may still be ${partitionMode === 'strict' ? 'available' : 'strict'} on ${spell(pending.nodeIds)}`, 'warn');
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
    fact('In a split', [partitionChip(policy)]),
    lease.mode !== 'lease' && fact('Mode', [chip(lease.mode, 'warn')]),
    fact('Excluded', lease.excludedNodes.map(e => chip(e.nodeId, 'warn', e.reason))),
    fact('Kept serving', lease.retainedHolders.map(r => chip(r.holderNodeId, r.confirmed ? '' : 'warn', r.confirmed ? 'confirmed' : 'not yet confirmed'))));
}

/**
 * @param {Policy} policy
 * @param {View} view
 */
export function card(policy, view) {
  const {lease} = policy;
  const now = Date.parse(view.at);
  const where = [policy.workload, policy.address, ...policy.routes.map(r => `${r.listen} → ${r.port}/${r.protocol}`)];
  return h('div', {class: 'details'},
    h('div', {class: 'notes'}, reasons(policy, view).map(({reason, tone}) => note(reason, tone))),
    crash(policy, view),
    h('div', {class: 'holders'}, lease.holders.length ? lease.holders.map(held => holder(policy, held, now)) :
      h('p', {class: 'vacant'}, policy.state === 'unknown' ? 'No holder is in reach.' : 'No node runs it.')),
    timeline(policy, now),
    h('div', {class: 'past'},
      h('ul', {class: 'takeovers', 'aria-label': 'Latest takeovers'}, takeovers(policy).slice(0, takeoversShown).map(t =>
        h('li', null, h('time', {datetime: t.at, title: clock(t.at)}, ago(t.at, now)), ` ${t.text}`))),
      rangePicker(policy)),
    facts(policy, view.nodes),
    h('footer', null,
      h('p', {class: 'workload'}, where.filter(Boolean).join(' · ')),
      h('div', {class: 'buttons'}, action('Move', policy.name, move), action('Settings', policy.name, amend))),
    whyOff());
}
