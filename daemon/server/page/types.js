// The parts of the API's answers that the page reads. openapi.json has them whole. No browser loads this file.

/**
 * @typedef {{code: string, message: string, remedy?: string}} Refusal
 * @typedef {{code: string, message: string, nodeIds?: string[], changeAt?: string}} Reason
 * @typedef {{text: string, tone: 'good' | 'neutral' | 'doubtful' | 'bad', reason?: Reason}} Answer
 * @typedef {{service: string, status: number}} Exit
 * @typedef {{slot: number, holderNodeId: string, holderSince: string, token: number, ready: boolean, mends?: boolean}} Holder
 * @typedef {{slot: number, nodeId: string, token: number, from?: string, until?: string, ended?: string}} Tenure
 * @typedef {{policy: string, outcome: string, to?: string, message: string}} DrainEffect
 * @typedef {{id: number, kind: string, policy: string, state: string, message?: string, done: number, total: number, error?: Refusal}} Operation
 * @typedef {'good' | 'busy' | 'warn' | 'bad' | ''} Tone
 */

/**
 * @typedef {object} Placement
 * @property {string} nodeId
 * @property {string} state
 * @property {Reason} [notReady]
 * @property {{promotable: boolean}} [replica]
 * @property {number} failures
 * @property {?Reason} fault
 * @property {Exit} [exit]
 * @property {string} backOff
 */

/**
 * @typedef {object} Lease
 * @property {string} mode
 * @property {?Reason} reason
 * @property {Holder[]} holders
 * @property {{nodeId: string, reason: string}[]} excludedNodes
 * @property {?{nodeId: string}} witness
 * @property {string} partitionMode
 */

/**
 * @typedef {object} Policy
 * @property {string} name
 * @property {string} state
 * @property {number} ready
 * @property {number} replicas
 * @property {number} revision
 * @property {string} workload
 * @property {string} [address]
 * @property {{listen: string, port: number, protocol: string}[]} routes
 * @property {string} witness The setting: auto, or a node.
 * @property {{serving: Answer, survives: Answer, dataSafe: Answer}} answers
 * @property {Reason} [cause]
 * @property {Lease} lease
 * @property {{state: string, standbys: string[], reason: ?Reason}} failover
 * @property {{inSync?: string[], reason?: Reason}} data
 * @property {Placement[]} placements
 * @property {Reason[]} warnings
 * @property {Tenure[]} tenures
 */

/**
 * @typedef {object} Member
 * @property {string} name
 * @property {string[]} roles
 * @property {boolean} online
 * @property {boolean} drained
 * @property {string[]} holds
 * @property {Reason[]} warnings
 */

/**
 * @typedef {object} View The overview.
 * @property {string} node
 * @property {string} version
 * @property {string} at
 * @property {?Refusal} readOnly
 * @property {Policy[]} policies
 * @property {Member[]} nodes
 * @property {Operation[]} operations
 * @property {{state: string, leader: string, summary: string, reason?: Reason, remedy?: string, warnings: Reason[]}} controllers
 */

export {};
