// Decides how much attention each policy needs, and what to say of it first. It draws nothing.

/** @import {Answer, Policy, Reason, Tone, View} from './types.js' */

/** @type {Record<Answer['tone'], Tone>} */
export const tones = {good: 'good', neutral: '', doubtful: 'warn', bad: 'bad'};

/** @param {Answer} answer */
const doubtful = answer => answer.tone === 'doubtful' || answer.tone === 'bad';

/**
 * Every slot serves, so the answer can be doubtful for no other cause.
 * @param {Policy} policy
 */
const servesTwice = policy => policy.state === 'serving' && doubtful(policy.answers.serving);

/** @param {Policy} policy */
export const pendingSetting = policy => policy.warnings.find(w => w.code === 'setting_pending');

/**
 * The list of nodes shows by itself that one is silent.
 * @param {View} view
 */
export const nodeWarnings = view => view.nodes.flatMap(n => n.warnings).filter(w => w.code !== 'node_unreachable');

/**
 * What is wrong with a node or a path is said once, with the nodes.
 * @param {Policy} policy
 * @param {View} view
 */
const ownWarnings = (policy, view) => policy.warnings.filter(w => !view.nodes.some(n => n.warnings.some(other => other.code === w.code)));

/**
 * @typedef {object} Trouble
 * @property {string} words Find it in the filter.
 * @property {[string, string]} says Follows one name, and several.
 * @property {Tone} tone
 * @property {boolean} [outage] Clients notice it.
 * @property {(policy: Policy, view: View) => boolean} has
 */

/** @type {Trouble[]} The worst is first. */
export const troubles = [
  {words: 'down', says: ['is down', 'are down'], tone: 'bad', outage: true, has: p => p.state === 'down'},
  {words: 'unknown', says: ['is out of sight', 'are out of sight'], tone: 'warn', outage: true, has: p => p.state === 'unknown'},
  {words: 'starting', says: ['is starting', 'are starting'], tone: 'warn', outage: true, has: p => p.state === 'starting'},
  {words: 'too many copies', says: ['has too many copies', 'have too many copies'], tone: 'warn', outage: true, has: servesTwice},
  {words: 'degraded', says: ['serves only in part', 'serve only in part'], tone: 'warn', outage: true, has: p => doubtful(p.answers.serving)},
  {words: 'pending', says: ['has a setting that is not in force', 'have a setting that is not in force'], tone: 'warn', has: p => Boolean(pendingSetting(p))},
  {words: 'unsafe data', says: ['has data that is not safe', 'have data that is not safe'], tone: 'warn', has: p => doubtful(p.answers.dataSafe)},
  {words: 'at risk', says: ['may not survive losing a host', 'may not survive losing a host'], tone: 'warn', has: p => doubtful(p.answers.survives)},
  {words: 'warnings', says: ['has a warning', 'have warnings'], tone: 'warn', has: (p, view) => ownWarnings(p, view).length > 0},
];

/**
 * @typedef {object} Triaged
 * @property {Policy} policy
 * @property {Trouble} [trouble] The worst that it has.
 * @property {Tone} tone
 */

/**
 * @param {View} view
 * @returns {Triaged[]} The worst are first, and equals keep their order by name.
 */
export function triage(view) {
  const rank = (/** @type {Triaged} */ {trouble}) => (trouble ? troubles.indexOf(trouble) : troubles.length);
  return view.policies.map(policy => {
    const trouble = troubles.find(t => t.has(policy, view));
    return {policy, trouble, tone: trouble?.tone ?? tones[policy.answers.serving.tone]};
  }).sort((a, b) => rank(a) - rank(b));
}

/**
 * Each word of the filter must be in the name, begin a state, or be a node that runs the policy.
 * @param {Triaged} entry
 * @param {View} view
 * @param {string} filter
 */
export function matches({policy, trouble}, view, filter) {
  const states = [policy.state, trouble ? 'trouble' : 'fine', ...troubles.filter(t => t.has(policy, view)).flatMap(t => t.words.split(' '))];
  return filter.toLowerCase().split(/\s+/).every(word =>
    policy.name.includes(word) || states.some(state => state.startsWith(word)) || policy.lease.holders.some(h => h.holderNodeId === word));
}

/**
 * @param {Policy} policy
 * @param {View} view
 * @returns {{reason: Reason, tone: Tone}[]} All that there is to say of it, once each, and the most pressing first.
 */
export function reasons(policy, view) {
  const work = view.operations.filter(op => op.policy === policy.name)
    .map(op => ({message: `${op.kind}: ${op.message || op.state}`, code: op.total > 1 ? `${op.done}/${op.total}` : ''}));
  const as = (/** @type {Tone} */ tone, /** @type {(Reason | null | undefined)[]} */ list) => list.flatMap(reason => (reason ? [{reason, tone}] : []));
  const all = [
    ...as(policy.state === 'down' ? 'bad' : 'busy', [policy.cause]),
    ...as('busy', work),
    ...as('warn', [pendingSetting(policy), policy.data.reason, policy.failover.reason, policy.answers.survives.reason, ...ownWarnings(policy, view)]),
    ...as('busy', [policy.lease.reason]),
  ];
  return all.filter(({reason}, i) => all.findIndex(other => other.reason.message === reason.message) === i);
}

// A host that dies or boots looks like a closed port for a moment, since a path's two directions do not change at once.
const linkPatience = 3000;

/** @type {Map<string, number>} When each warning about a path was first seen. */
let linksSince = new Map();

/**
 * Takes out the warnings about paths that have not lasted yet.
 * @param {View} view
 * @param {number} now
 */
export function dropPassingLinkWarnings(view, now) {
  const since = new Map();
  for (const owner of [...view.nodes, ...view.policies]) {
    owner.warnings = owner.warnings.filter(({code, nodeIds = []}) => {
      if (code !== 'link_one_way' && code !== 'link_lost') return true;
      const path = [...nodeIds].sort().join(' ');
      since.set(path, linksSince.get(path) ?? now);
      return now - since.get(path) >= linkPatience;
    });
  }
  linksSince = since;
}
