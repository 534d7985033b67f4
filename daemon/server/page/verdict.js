// The top of the page: what is wrong, by name, or that nothing is.

import {h} from './dom.js';
import {whyNoChanges} from './state.js';
import {nodeWarnings, troubles} from './triage.js';
import {count, few, note} from './words.js';

/** @import {Tone, View} from './types.js' */
/** @import {Triaged, Trouble} from './triage.js' */
/** @typedef {{text: string, tone: Tone, outage?: boolean}} Line */

/**
 * @param {Trouble} trouble
 * @param {string[]} names
 * @returns {Line}
 */
const line = ({says: [one, many], tone, outage}, names) => ({
  text: names.length > 3 ? `${names.length} policies ${many}: ${few(names)}` : `${few(names)} ${names.length > 1 ? many : one}`, tone, outage,
});

/** @param {View} view */
function howManyServe({policies}) {
  const serving = policies.filter(p => p.answers.serving.tone === 'good').length;
  if (!policies.length) return 'No policies yet';
  if (policies.length === 1) return `${policies[0].name} is ${serving ? 'serving' : policies[0].state}`;
  if (serving === policies.length) return `${serving === 2 ? 'Both' : `All ${serving}`} policies are serving`;
  return `${serving} of ${policies.length} policies ${serving === 1 ? 'is' : 'are'} serving`;
}

/**
 * @param {View} view
 * @returns {Line[]}
 */
function ofNodes(view) {
  const silent = view.nodes.filter(n => !n.online).map(n => n.name);
  const warned = [...new Set(nodeWarnings(view).flatMap(w => w.nodeIds ?? []))].sort();
  /** @type {Line[]} */
  const lines = [];
  if (silent.length) lines.push({text: `${few(silent)} ${silent.length > 1 ? 'do' : 'does'} not answer`, tone: 'bad'});
  if (warned.length) lines.push({text: `There is a warning about ${few(warned)}`, tone: 'warn'});
  return lines;
}

/** @param {View['controllers']} controllers */
const troubled = controllers => !['ready', 'single'].includes(controllers.state);

/** @param {View['controllers']} controllers */
function leadership(controllers) {
  const {state, summary, reason, remedy, warnings} = controllers;
  const tone = /** @type {Tone} */ ({ready: 'good', single: '', down: 'bad'}[state] ?? 'warn');
  return h('div', {class: 'controllers', 'data-controllers': state},
    h('p', {class: `state ${tone} ${troubled(controllers) ? '' : 'quiet'}`}, `Controllers: ${summary}`),
    h('div', {class: 'notes'},
      troubled(controllers) && reason && note({...reason, message: `${reason.message}; ${remedy}`}, tone),
      warnings.map(w => note(w, 'warn'))));
}

/**
 * The headline says whether clients are served. Each other kind of trouble has a line below it.
 * @param {View} view
 * @param {Triaged[]} triaged
 */
export function verdict(view, triaged) {
  const found = troubles.map(t => ({t, names: triaged.filter(e => e.trouble === t).map(e => e.policy.name)}))
    .filter(({names}) => names.length).map(({t, names}) => line(t, names));
  const worst = found[0]?.outage ? found.shift() : undefined;
  const lines = [...ofNodes(view), ...found];
  const headline = worst ?? {text: howManyServe(view), tone: lines.length || troubled(view.controllers) ? 'warn' : 'good'};
  const fine = triaged.filter(e => e.tone === 'good').length;
  const calm = [
    worst && fine > 0 && `${count(fine, 'policy is', 'policies are')} fine`,
    view.nodes.every(n => n.online) && count(view.nodes.length, 'node answers', 'nodes answer'),
  ].filter(Boolean).join(', and ');
  return {
    title: headline.text,
    element: h('div', {class: 'verdict', 'aria-live': 'polite'},
      h('h1', {class: `state ${headline.tone}`}, headline.text),
      h('ul', null,
        lines.map(({text, tone}) => h('li', {class: `state ${tone}`}, text)),
        calm && h('li', {class: 'state quiet good'}, calm)),
      leadership(view.controllers),
      view.readOnly && view.controllers.leader && h('p', {class: 'state quiet read-only'}, whyNoChanges())),
  };
}
