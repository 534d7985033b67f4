// Follows each change that was asked for, and says how it went. Good news is said only while the view agrees with it.

import {call} from './api.js';
import {h} from './dom.js';
import {change, state} from './state.js';
import {prose, withRemedy} from './words.js';

/** @import {Operation, Refusal, Tone, View} from './types.js' */
/** @typedef {{text: string, tone: Tone}} News */
/** @typedef {(view: View) => News | undefined} Judge It gives nothing once a later change has made the question moot. */
/** @typedef {{id: number, news: News, judge?: Judge, ended?: number}} Outcome */

// In milliseconds: how long good news is shown, how long it is watched in case it turns bad, and how long a controller may be away.
const shownFor = 8000;
const watchedFor = 60000;
const awayFor = 60000;
const mostShown = 4;

/** @type {Outcome[]} */
let outcomes = [];
let lastID = 0;

export function forgetOutcomes() {
  outcomes = [];
}

/** @param {News} news */
export function tell(news) {
  /** @type {Outcome} */
  const outcome = {id: ++lastID, news};
  outcomes = [...outcomes, outcome].slice(-mostShown);
  return outcome;
}

/**
 * Returns an operation as it ended. It outlasts a change of leader, as operations do.
 * @param {number} id
 * @param {(message: string) => void} progress
 * @returns {Promise<Operation>}
 */
async function endOf(id, progress) {
  for (let heard = performance.now(); ; await new Promise(resolve => setTimeout(resolve, 400))) {
    try {
      const operation = await call('GET', ['operations', id]);
      if (['done', 'failed'].includes(operation.state)) return operation;
      heard = performance.now();
      progress(operation.message ?? operation.state);
    } catch (error) {
      if (['not_found', 'unauthorized'].includes(/** @type {Refusal} */ (error).code) || performance.now() - heard > awayFor) throw error;
      progress('waiting for a controller to say how it goes');
    }
  }
}

/**
 * @param {string} title
 * @param {number[]} ids The change's operations.
 * @param {Judge} judge Says how things stand, once all of them are done.
 */
export async function follow(title, ids, judge) {
  const outcome = tell({text: `${title}…`, tone: 'busy'});
  /** @type {News | undefined} */
  let trouble;
  try {
    const failures = [];
    for (const id of ids) {
      const {policy, error} = await endOf(id, message => (outcome.news.text = `${title}: ${message}…`));
      if (error) failures.push(`${ids.length > 1 ? `${policy}: ` : ''}${withRemedy(error)}`);
    }
    if (failures.length) trouble = {text: `${title} failed: ${failures.join('. ')}`, tone: 'bad'};
  } catch (error) {
    trouble = {text: `${title}: it is not known how this ended, since ${/** @type {Refusal} */ (error).message}; see \`incumbent ops\``, tone: 'warn'};
  }
  // Bad news is told even if the progress was dismissed.
  outcomes = outcomes.filter(other => other !== outcome);
  if (trouble) tell(trouble);
  else Object.assign(tell(outcome.news), {judge, ended: performance.now()});
  change();
}

/**
 * Judges an outcome by the view, if that is from after its end. It reports whether the outcome is to be kept.
 * @param {Outcome} outcome
 */
function review(outcome) {
  const {judge, ended} = outcome;
  if (!judge || !ended || !state.view || state.asked < ended) return true;
  const news = judge(state.view);
  // The page's node may be a moment behind the leader.
  if (!news) return outcome.news.tone === 'busy' && performance.now() - ended < shownFor;
  outcome.news = news;
  return news.tone !== 'good' || performance.now() - ended < watchedFor;
}

export function news() {
  outcomes = outcomes.filter(review);
  // Good news also makes way for the next, so that little of the page is covered.
  const faded = (/** @type {Outcome} */ {id, news, ended = Infinity}) => news.tone === 'good' && (id < lastID || performance.now() - ended > shownFor);
  const dismiss = (/** @type {Outcome} */ outcome) => {
    outcomes = outcomes.filter(other => other !== outcome);
    change();
  };
  return h('div', {class: 'outcome', role: 'status'}, outcomes.filter(outcome => !faded(outcome)).map(outcome =>
    h('p', {class: `note ${outcome.news.tone}`, key: outcome.id},
      h('span', null, prose(outcome.news.text)), h('button', {onclick: () => dismiss(outcome)}, 'Dismiss'))));
}
