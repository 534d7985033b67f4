// What a card says of a copy that fails: how it ended and, for an admin, its last lines.

import {call} from './api.js';
import {h} from './dom.js';
import {change, state} from './state.js';
import {ago, prose, seconds} from './words.js';

/** @import {Placement, Policy, Reason, View} from './types.js' */
/** @typedef {Placement & {fault: Reason, at?: string}} Failed At is when the node last lost the policy. */
/** @typedef {{fault: string, asked: number, busy: boolean, node?: string, text?: string, problem?: string}} Output */

const linesShown = 20;
// A copy that crashes in a loop has its output fetched no more often than this, in milliseconds.
const askEvery = 3000;

/** @type {Map<string, Output>} By policy. */
const outputs = new Map();

// The output may hold secrets, so it does not outlast the token that fetched it.
export const forgetOutput = () => outputs.clear();

/**
 * A fault is news while it keeps its node back, or the policy from serving.
 * @param {Policy} policy
 * @returns {Failed | undefined}
 */
function latestFault(policy) {
  const lostAt = (/** @type {string} */ node) => policy.tenures.findLast(t => t.nodeId === node && t.until)?.until;
  const time = (/** @type {Failed} */ {at}) => (at ? Date.parse(at) : 0);
  const failed = policy.placements.flatMap(p => (p.fault ? [{...p, fault: p.fault, at: lostAt(p.nodeId)}] : []))
    .filter(p => ['workload_crashed', 'workload_unhealthy', 'start_failed'].includes(p.fault.code))
    .filter(p => seconds(p.backOff) > 0 || ['down', 'starting'].includes(policy.state) || (policy.state === 'degraded' && policy.ready < policy.replicas));
  return failed.sort((a, b) => time(b) - time(a))[0];
}

/**
 * A copy that is unhealthy but runs on has only its present output.
 * @param {string} policy
 * @param {string} node
 * @returns {Promise<string>}
 */
async function lastLines(policy, node) {
  const ask = async (/** @type {object} */ more) => {
    const [log] = await call('GET', ['policies', policy, 'logs'], {query: {node, lines: String(linesShown), ...more}});
    if (log.error) throw log.error;
    return log.text.replace(/\p{Cc}\[[\d;?]*[A-Za-z]/gu, '').trimEnd(); // without a terminal's colours
  };
  return ask({previous: 'true'}).catch(error => (error.code === 'not_found' ? ask({}) : Promise.reject(error)));
}

/**
 * Returns what is known, and asks again after each new fault or a call that failed.
 * @param {string} policy
 * @param {Failed} failed
 */
function outputOf(policy, {nodeId, failures, at}) {
  const output = outputs.get(policy) ?? {fault: '', asked: -Infinity, busy: false};
  const fault = `${nodeId} ${failures} ${at}`;
  if ((output.fault !== fault || output.problem) && !output.busy && !state.error && performance.now() - output.asked > askEvery) {
    outputs.set(policy, Object.assign(output, {fault, asked: performance.now(), busy: true}));
    lastLines(policy, nodeId).then(text => ({text, problem: ''}), error => ({text: '', problem: error.message})).then(answer => {
      Object.assign(output, answer, {node: nodeId, busy: false});
      change();
    });
  }
  return output;
}

/** @param {Output} output */
function lines({node, text, problem}) {
  if (problem) return h('p', {class: 'vacant'}, `Its last lines cannot be shown here: ${problem}.`);
  if (text === undefined) return h('p', {class: 'vacant'}, 'Fetching its last lines…');
  if (!text) return h('p', {class: 'vacant'}, `It wrote nothing on ${node}.`);
  return h('pre', {tabindex: 0, role: 'group', 'aria-label': `Its last lines on ${node}`}, text);
}

/**
 * @param {Policy} policy
 * @param {View} view
 */
export function crash(policy, view) {
  const failed = latestFault(policy);
  if (!failed) return false;
  const {nodeId, exit, fault, failures, at} = failed;
  const signal = exit && exit.status > 128 && exit.status <= 192 ? ` (signal ${exit.status - 128})` : '';
  const command = fault.code === 'workload_unhealthy' ? `incumbent logs ${policy.name} --node ${nodeId}` : `incumbent logs ${policy.name} --previous`;
  const readOnly = view.readOnly?.code === 'forbidden';
  return h('div', {class: 'crash'},
    h('p', null, h('b', null, exit ? `${exit.service} exited with status ${exit.status}${signal}` : fault.message), ` on ${nodeId}`,
      at && fault.code !== 'workload_unhealthy' && `, ${ago(at, Date.parse(view.at))}`, failures > 1 && `. It has failed there ${failures} times in a row`, '.'),
    !readOnly && lines(outputOf(policy.name, failed)),
    h('p', null, prose(readOnly ? `Its last lines need an admin token, or \`${command}\` on a controller’s host.` :
      `\`${command}\` has more. Mend the cause, and apply the policy again if its file changes.`)));
}
