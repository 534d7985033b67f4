// Says in words who took a policy over from whom, and why.

/** @import {Policy, Tenure} from './types.js' */

/** @type {Record<string, string>} How a holding ended. The node's name comes before. */
const endings = {
  lease_expired: 'could not renew its lease',
  superseded: 'was cut off',
  host_frozen: 'was paused for too long',
  workload_crashed: 'had its copy crash',
  workload_unhealthy: 'had its copy fail its probe',
  start_failed: 'could not start its copy',
  prepare_failed: 'could not prepare its copy',
  handoff: 'handed it over as planned',
  stopped: 'was told to stop it',
  shutdown: 'was shutting down',
};

/** @param {Tenure} tenure */
export const planned = tenure => ['handoff', 'stopped', 'shutdown'].includes(tenure.ended ?? '');

/** @param {Tenure} tenure */
export const ending = ({nodeId, ended}) => `${nodeId} ${ended ? endings[ended] ?? `lost it (${ended})` : 'fell silent'}`;

/**
 * @param {Policy} policy
 * @returns {{at: string, text: string, planned: boolean}[]} The newest is first.
 */
export function takeovers(policy) {
  const latest = new Map();
  const all = [];
  for (const tenure of policy.tenures) {
    const before = latest.get(tenure.slot);
    latest.set(tenure.slot, tenure);
    // A copy that only got a new token has no reason for an end.
    if (!before?.until || !tenure.from || (before.nodeId === tenure.nodeId && !before.ended)) continue;
    const what = before.nodeId === tenure.nodeId ? 'started it again' : 'took over';
    all.unshift({at: tenure.from, text: `${tenure.nodeId} ${what}: ${ending(before)}`, planned: planned(before)});
  }
  return all;
}
