// The changes that the page can make: what each asks, what it sends, and what counts as done.

import {call} from './api.js';
import {ask, choice, isAsked} from './dialog.js';
import {h} from './dom.js';
import {follow} from './outcomes.js';
import {change, whyNoChanges} from './state.js';
import {ending, planned} from './takeovers.js';
import {pendingSetting} from './triage.js';
import {few, prose, spell} from './words.js';

/** @import {Form, Question} from './dialog.js' */
/** @import {Judge} from './outcomes.js' */
/** @import {DrainEffect, Member, Operation, Policy, Refusal, Tone, View} from './types.js' */

/**
 * A button that is off keeps its place in the keyboard's order, and says why.
 * @param {string} verb
 * @param {string} name
 * @param {(name: string) => void} open
 */
export function action(verb, name, open) {
  const why = whyNoChanges();
  return h('button', {
    'data-action': verb, 'aria-label': `${verb}: ${name}`,
    'aria-disabled': why ? 'true' : undefined, title: why || undefined, onclick: () => why || open(name),
  }, verb);
}

// That reason in print, since a phone has no hover.
export const whyOff = () => whyNoChanges() && h('p', {class: 'why-off'}, whyNoChanges());

/**
 * @param {View} view
 * @param {string} name
 */
const policyIn = (view, name) => view.policies.find(p => p.name === name);

/** @param {Operation[]} operations */
const idsOf = operations => operations.map(operation => operation.id);

/**
 * @param {string} title
 * @param {string} name
 * @param {string} verb
 * @param {(policy: Policy, view: View) => Omit<Form, 'verb'>} form
 */
function askOfPolicy(title, name, verb, form) {
  ask({title, form(view) {
    const policy = policyIn(view, name);
    return {verb, ...(policy ? form(policy, view) : {body: [], unfit: `${name} has been deleted.`})};
  }});
}

/**
 * @param {Policy} policy
 * @param {Member[]} nodes
 */
function targetsOf(policy, nodes) {
  return policy.placements.filter(p => !policy.lease.holders.some(holder => holder.holderNodeId === p.nodeId)).map(p => {
    const bar = policy.lease.excludedNodes.find(e => e.nodeId === p.nodeId)?.reason ??
      (nodes.find(n => n.name === p.nodeId)?.drained ? 'drained' : undefined);
    const work = p.replica?.promotable === false ? 'must be filled with the data first' :
      p.state !== 'standby' ? 'must prepare first' : p.notReady ? `not ready: ${p.notReady.code}` : 'its standby is prepared';
    return {value: p.nodeId, disabled: Boolean(bar), hint: bar ?? work};
  });
}

/**
 * A copy can crash on its new node after the operation has ended.
 * @param {string} name
 * @param {string} to
 * @returns {Judge}
 */
const judgeMove = (name, to) => view => {
  const policy = policyIn(view, name);
  if (!policy) return undefined;
  const serving = policy.lease.holders.filter(holder => holder.ready).map(holder => holder.holderNodeId);
  const last = policy.tenures.findLast(tenure => tenure.nodeId === to);
  if (serving.includes(to)) return {text: `${name} has moved to ${to}.`, tone: 'good'};
  if (last && planned(last)) return undefined;
  const now = serving.length ? `It serves on ${spell(serving)}.` : 'No node serves it now.';
  return {text: `${name} is not serving on ${to}${last?.until ? `: ${ending(last)}` : ''}. ${now}`, tone: 'bad'};
};

/** @param {string} name */
export function move(name) {
  const title = `Move ${name}`;
  /** @type {Record<string, string>} */
  const picks = {};
  askOfPolicy(title, name, 'Move', (policy, view) => {
    const holders = policy.lease.holders.map(holder => holder.holderNodeId);
    const targets = targetsOf(policy, view.nodes);
    const free = targets.filter(t => !t.disabled).map(t => t.value);
    // What is shown as chosen never changes by itself.
    picks.to ??= free.find(node => policy.failover.standbys.includes(node)) ?? free[0];
    picks.from ??= holders[0];
    const {to} = picks;
    const from = holders.length > 1 ? picks.from : undefined;
    return {
      body: [
        h('p', null, 'The copy stops, and only then starts on the other node.'),
        from && choice('From', 'from', from, holders.map(value => ({value})), picks),
        targets.length > 0 && choice('To', 'to', to, targets, picks),
      ],
      unfit: !holders.length ? `No copy of ${name} is running, so there is none to move.` :
        !free.length ? 'No other candidate is free. Bring one back, undrain one, or add one to the policy’s `candidates`.' :
        !free.includes(to) ? `${to} is no longer free. Choose another node.` :
        from && !holders.includes(from) ? `${from} no longer runs a copy. Choose another node.` : '',
      async send() {
        follow(title, idsOf(await call('POST', ['policies', name, 'move'], {body: {from, to}})), judgeMove(name, to));
      },
    };
  });
}

/**
 * @param {Policy} policy
 * @returns {Record<string, string>}
 */
const settingsOf = policy => ({partitionMode: policy.lease.partitionMode, witness: policy.witness});

/**
 * @param {string} name
 * @param {number} revision The first that has the settings.
 * @param {Record<string, string>} changed
 * @returns {Judge}
 */
const judgeSettings = (name, revision, changed) => view => {
  const policy = policyIn(view, name);
  if (!policy) return undefined;
  if (policy.revision < revision) return {text: `The settings of ${name} are saved, and on their way to the nodes…`, tone: 'busy'};
  if (Object.entries(changed).some(([key, value]) => settingsOf(policy)[key] !== value)) return undefined;
  const witness = policy.lease.witness?.nodeId;
  const snag = pendingSetting(policy)?.message ?? (changed.witness && changed.witness !== 'auto' && changed.witness !== witness &&
    `${changed.witness} is not its witness: ${witness ? `${witness} stands in` : 'it has none now'}`);
  return snag ? {text: `The settings of ${name} are saved, but ${snag}.`, tone: 'warn'} : {text: `The settings of ${name} are in force.`, tone: 'good'};
};

/** @param {string} name */
export function amend(name) {
  /** @type {Record<string, string>} */
  const picks = {};
  /** @type {Record<string, string> | undefined} The settings as this user last saw them. */
  let seen;
  askOfPolicy(`Settings of ${name}`, name, 'Save', (policy, view) => {
    const was = seen ??= settingsOf(policy);
    const changed = Object.fromEntries(Object.entries(picks).filter(([key, value]) => value !== was[key]));
    const shown = {...was, ...picks};
    const witnesses = view.nodes
      .filter(n => n.name === shown.witness ||
        (n.roles.some(role => role === 'relay' || role === 'runner') && !policy.placements.some(p => p.nodeId === n.name)))
      .map(n => ({value: n.name, hint: n.online ? n.roles.join(', ') : 'does not answer'}));
    const pending = pendingSetting(policy);
    return {
      body: [
        h('p', null, 'No copy restarts. Change the policy’s file too, or its next apply undoes this.'),
        choice('In a network split', 'partitionMode', shown.partitionMode, [
          {value: 'strict', hint: 'only the side with a majority serves'},
          {value: 'available', hint: 'each side serves: two copies at once'},
        ], picks),
        pending && h('p', {class: 'note warn'}, prose(pending.message)),
        choice('Witness, where the candidates need one', 'witness', shown.witness, [
          {value: 'auto', hint: 'the node farthest from the candidates'}, ...witnesses,
        ], picks),
      ],
      unfit: Object.keys(changed).length ? '' : 'Nothing is changed yet.',
      async send() {
        const body = {...changed, ifPartitionMode: was.partitionMode, ifWitness: was.witness};
        const {operation, revision} = await call('PATCH', ['policies', name], {body}).catch(async (/** @type {Refusal} */ refusal) => {
          // After a stale write the dialog shows the other change, under this user's own.
          if (refusal.code === 'conflict') {
            const latest = policyIn(await call('GET', ['overview']).catch(() => view), name);
            seen = latest && settingsOf(latest);
            for (const key of Object.keys(picks).filter(key => !(key in changed))) delete picks[key];
          }
          throw refusal;
        });
        follow(`Change the settings of ${name}`, operation ? [operation] : [], judgeSettings(name, revision, changed));
      },
    };
  });
}

/** @type {Record<string, Tone>} */
const drainTones = {refused: 'bad', may_go_down: 'bad', stays: 'bad', stops_replica: 'warn', moves: 'good', weakens: 'warn'};

/** @param {DrainEffect[]} effects */
function forecast(effects) {
  const refusals = effects.filter(e => e.outcome === 'refused');
  const untouched = refusals.length ? [] : effects.filter(e => e.outcome === 'unchanged').map(e => e.policy);
  const told = refusals.length ? refusals : effects.filter(e => e.outcome !== 'unchanged');
  return h('ul', {class: 'effects'},
    told.map(e => h('li', {class: `state ${drainTones[e.outcome]}`, key: e.policy, 'data-outcome': e.outcome}, h('b', null, e.policy), ' ', prose(e.message))),
    untouched.length > 0 && h('li', {class: 'state'}, `Nothing changes for ${few(untouched)}.`),
    !effects.length && h('li', {class: 'state'}, 'It is a candidate of no policy.'));
}

/**
 * @param {string} name
 * @param {string[]} touched The policies that had a copy there.
 * @returns {Judge}
 */
const judgeDrain = (name, touched) => view => {
  const node = view.nodes.find(n => n.name === name);
  if (!node?.drained) return undefined;
  const short = view.policies.filter(p => touched.includes(p.name) && p.ready < p.replicas).map(p => `${p.name} serves with ${p.ready} of ${p.replicas} copies`);
  return short.length ? {text: `${name} is drained, and ${few(short)}.`, tone: 'warn'} : {text: `${name} is drained.`, tone: 'good'};
};

/** @param {string} name */
export async function drain(name) {
  const title = `Drain ${name}`;
  /** @type {DrainEffect[] | undefined} */
  let effects;
  let unknown = 'Working out what would happen…';
  const any = (/** @type {string[]} */ ...outcomes) => (effects ?? []).filter(e => outcomes.includes(e.outcome)).map(e => e.policy);
  /** @type {Question} */
  const question = {title, form: () => ({
    body: [h('p', null, `${name} will run no copy until it is undrained, and will still vote.`), effects && forecast(effects)],
    verb: any('may_go_down', 'stays', 'stops_replica').length ? 'Drain anyway' : 'Drain',
    unfit: !effects ? unknown : any('refused').length ? `${name} cannot be drained until that is mended.` : '',
    async send() {
      const operations = await call('POST', ['nodes', name, 'drain']);
      follow(title, idsOf(operations), judgeDrain(name, operations.map((/** @type {Operation} */ op) => op.policy)));
    },
  })};
  ask(question);
  // The forecast is kept fresh, until the drain itself begins to change it.
  for (; isAsked(question); await new Promise(resolve => setTimeout(resolve, 1000))) {
    const answer = await call('GET', ['nodes', name, 'drain']).catch(error => void (unknown = `It is not known what would happen: ${error.message}.`));
    if (!question.sent) effects = answer;
    change();
  }
}

/** @param {string} name */
export function undrain(name) {
  const title = `Undrain ${name}`;
  ask({title, form: () => ({
    body: h('p', null, 'It may run copies again.'),
    verb: 'Undrain',
    async send() {
      follow(title, idsOf(await call('POST', ['nodes', name, 'undrain'])),
        view => (view.nodes.some(n => n.name === name && !n.drained) ? {text: `${name} is undrained.`, tone: 'good'} : undefined));
    },
  })});
}
