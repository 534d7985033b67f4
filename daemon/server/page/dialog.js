// The dialog that asks before a change. It is drawn from the latest view, and shows a refusal in place.

import {h, patch} from './dom.js';
import {tell} from './outcomes.js';
import {change, state, whyNoChanges} from './state.js';
import {prose, withRemedy} from './words.js';

/** @import {Refusal, View} from './types.js' */

/**
 * @typedef {object} Form What a question looks like now.
 * @property {any} body
 * @property {string} verb
 * @property {string} [unfit] Why it cannot be sent.
 * @property {() => Promise<void>} [send] Throws a refusal.
 */

/**
 * @typedef {object} Question
 * @property {string} title
 * @property {(view: View) => Form} form
 * @property {boolean} [sent] Its request is under way.
 * @property {Refusal} [refusal]
 */

const dialog = /** @type {HTMLDialogElement} */ (document.querySelector('dialog'));

/** @type {?Question} */
let current = null;

/** @param {Question} question */
export const isAsked = question => current === question && dialog.open;

/** @param {Question} question */
export function ask(question) {
  current = question;
  patch(dialog, []);
  draw(question, /** @type {View} */ (state.view));
  dialog.showModal();
}

/**
 * The answer may come when another question is being asked, and leaves that one alone.
 * @param {Question} question
 * @param {() => Promise<void>} send
 */
async function submit(question, send) {
  Object.assign(question, {sent: true, refusal: undefined});
  change();
  try {
    await send();
    if (isAsked(question)) dialog.close();
  } catch (error) {
    const refusal = forThePage(/** @type {Refusal} */ (error));
    Object.assign(question, {sent: false, refusal});
    if (!isAsked(question)) tell({text: `${question.title}: ${withRemedy(refusal)}`, tone: 'bad'});
  }
  change();
}

/**
 * The remedies for a controller that is out of reach are about where to run a command, and with which flags.
 * @param {Refusal} refusal
 * @returns {Refusal}
 */
const forThePage = refusal => (['not_controller', 'controller_unreachable', 'no_leader'].includes(refusal.code) ?
  {code: refusal.code, message: 'No controller took the request. Try again once one is in reach.'} : refusal);

/**
 * @param {Question} question
 * @param {View} view
 */
function draw(question, view) {
  const {body, verb, unfit, send} = question.form(view);
  const {sent, refusal} = question;
  const hindrance = sent ? 'The request has been sent, and cannot be taken back. You can close this; the outcome will show on the page.' : whyNoChanges() || unfit;
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    if (!hindrance && send) submit(question, send);
  };
  patch(dialog, [h('form', {onsubmit},
    h('h2', {id: 'question'}, question.title),
    body,
    h('footer', null,
      refusal && h('p', {class: 'note bad', key: 'refusal', role: 'alert'}, prose(withRemedy(refusal))),
      hindrance && h('p', {class: `note ${sent ? 'busy' : 'warn'}`, key: 'hindrance', id: 'hindrance', role: 'status'}, prose(hindrance)),
      h('div', {class: 'buttons'},
        h('button', {key: 'close', type: 'button', onclick: () => dialog.close()}, sent ? 'Close' : 'Cancel'),
        h('button', {class: 'primary', 'aria-disabled': hindrance ? 'true' : undefined, 'aria-describedby': 'hindrance'}, verb))))]);
}

export function drawDialog() {
  if (current && dialog.open && state.view) {
    draw(current, state.view);
  } else {
    dialog.close();
    patch(dialog, []);
  }
}

/**
 * @param {string} legend
 * @param {string} name
 * @param {string | undefined} chosen
 * @param {{value: string, hint?: string, disabled?: boolean}[]} options
 * @param {Record<string, string>} picks Gets what the user picks, under the name.
 */
export const choice = (legend, name, chosen, options, picks) => h('fieldset', {key: name},
  h('legend', null, legend),
  options.map(({value, hint, disabled}) => h('label', {class: 'option', key: value},
    h('input', {type: 'radio', name, value, checked: value === chosen, disabled, onchange: () => pick(picks, name, value)}),
    h('b', null, value),
    hint && h('span', null, hint))));

/**
 * @param {Record<string, string>} picks
 * @param {string} name
 * @param {string} value
 */
function pick(picks, name, value) {
  picks[name] = value;
  change();
}
