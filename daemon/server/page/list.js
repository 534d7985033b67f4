// The policies: a row for each, worst first, that answers three questions and opens to its card.

import {h} from './dom.js';
import {card} from './policy.js';
import {change, state} from './state.js';
import {takeovers} from './takeovers.js';
import {matches, reasons, tones} from './triage.js';
import {ago, prose} from './words.js';

/** @import {Policy, View} from './types.js' */
/** @import {Triaged} from './triage.js' */

const rowsShown = 200;
// So few policies fit on a screen with their cards open, and need no filter.
const fewPolicies = 2;
// For so long, in milliseconds, a takeover that nobody asked for is news.
const newsFor = 600000;

/** @type {[keyof Policy['answers'], string][]} */
const questions = [['serving', 'Serving?'], ['survives', 'Survives losing a host?'], ['dataSafe', 'Data safe?']];

/**
 * The one thing that a closed row says besides its answers.
 * @param {Triaged} entry
 * @param {View} view
 */
function gist({policy, trouble}, view) {
  const now = Date.parse(view.at);
  const busy = view.operations.some(op => op.policy === policy.name);
  const [last] = takeovers(policy);
  const news = last && !last.planned && now - Date.parse(last.at) < newsFor && `${ago(last.at, now)}, ${last.text}`;
  const why = (trouble || busy) && reasons(policy, view)[0]?.reason.message;
  return (trouble?.outage || busy ? why : news || why) || '';
}

/**
 * @param {Triaged} entry
 * @param {View} view
 */
function row(entry, view) {
  const {policy, tone} = entry;
  const open = state.opened.get(policy.name) ?? view.policies.length <= fewPolicies;
  const why = open ? '' : gist(entry, view);
  return h('article', {class: `policy ${tone}`, key: policy.name, 'data-policy': policy.name},
    h('h3', null, h('button', {class: 'row', 'aria-expanded': String(open), onclick: () => change({opened: state.opened.set(policy.name, !open)})},
      h('b', {class: `state ${tone}`}, policy.name),
      questions.map(([key, question]) => {
        const {text, tone} = policy.answers[key];
        return h('span', {class: `answer ${tones[tone]} ${text ? '' : 'moot'}`, key, 'data-answer': key},
          h('span', {class: 'question'}, `${question} `), text || '–');
      }),
      why && h('span', {class: 'why'}, prose(why)))),
    open && card(policy, view));
}

function showAll() {
  const field = /** @type {HTMLInputElement} */ (document.getElementById('filter'));
  field.value = '';
  field.focus();
  change({filter: ''});
}

/**
 * @param {View} view
 * @param {Triaged[]} triaged
 */
export function policies(view, triaged) {
  const matching = triaged.filter(entry => matches(entry, view, state.filter));
  return h('section', {class: 'policies', id: 'policies', tabindex: -1, 'aria-labelledby': 'policies-title'},
    h('div', {class: 'heading'},
      h('h2', {id: 'policies-title'}, 'Policies', matching.length < triaged.length && `: ${matching.length} of ${triaged.length}`),
      (triaged.length > fewPolicies || state.filter) && h('input', {
        id: 'filter', type: 'search', value: state.filter, placeholder: 'Name, node or state', 'aria-label': 'Filter policies by name, node or state',
        oninput: (/** @type {any} */ event) => change({filter: event.target.value.trim()}),
      })),
    matching.length > 0 && h('div', {class: 'card list', key: 'list'},
      h('div', {class: 'columns', 'aria-hidden': 'true'}, h('span', null, 'Policy'), questions.map(([, question]) => h('span', null, question))),
      matching.slice(0, rowsShown).map(entry => row(entry, view))),
    matching.length > rowsShown && h('p', {class: 'more'}, `${matching.length - rowsShown} more; use the filter to see them.`),
    !matching.length && h('p', {class: 'card empty', role: 'status'}, triaged.length ? [
      h('span', null, `No policy matches “${state.filter}”. Try a name, a node, or a state: trouble, down, at risk, serving or stopped.`),
      h('button', {onclick: showAll}, 'Show all'),
    ] : h('span', null, prose('Add one with `incumbent apply -f FILE`, and it appears here.'))));
}
