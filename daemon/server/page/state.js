// What the page knows, and what its user has chosen. Every change is drawn at once.

/** @import {Refusal, View} from './types.js' */

export const state = {
  /** @type {?View} The last answer. It stays while the node is lost, and goes with the token. */
  view: null,
  /** When that was asked for, and when it came. */
  asked: 0,
  arrived: 0,
  /** @type {?Refusal} Why the latest call gave no view. */
  error: null,
  /** The timelines' length in seconds, or 0 for all. */
  range: 0,
  filter: '',
  /** @type {Map<string, boolean>} The policies that the user has opened or closed. */
  opened: new Map(),
};

let draw = () => {};

/** @param {() => void} redraw */
export function onChange(redraw) {
  draw = redraw;
}

/** @param {Partial<typeof state>} [settings] */
export function change(settings) {
  Object.assign(state, settings);
  draw();
}

/**
 * Says why nothing can be changed from this page now, if that is so. The API's remedies are for the command line.
 * @returns {string}
 */
export function whyNoChanges() {
  const {view, error} = state;
  if (!view) return 'This page is signed out.';
  if (error) return `This page has lost ${view.node}, and can change nothing until it answers.`;
  const {readOnly, controllers: {leader}} = view;
  if (!readOnly) return '';
  if (readOnly.code === 'forbidden') return 'This API token can only read.';
  if (!leader) return 'No controller is in reach, so changes wait. Failover does not need one.';
  if (readOnly.code === 'not_controller') return `The page on ${view.node} only reads. For changes, open it on ${leader}.`;
  return `Changes wait: ${readOnly.message}.${leader === view.node ? '' : ` Try the page on ${leader}.`}`;
}
