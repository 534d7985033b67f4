// Asks for a token. The refusal says which kind: a node takes an API token, and a forwarded port only its own.

import {currentToken, tokenIn} from './api.js';
import {h} from './dom.js';
import {prose} from './words.js';

/** @import {Refusal} from './types.js' */

/**
 * A node that is no controller refuses an admin token even for reading.
 * @param {Refusal} refusal
 */
export const refusesToken = refusal => ['unauthorized', 'not_controller'].includes(refusal.code);

/**
 * @param {Refusal} refusal
 * @param {(token: string) => void} use
 */
export function signIn(refusal, use) {
  const onsubmit = (/** @type {any} */ event) => {
    event.preventDefault();
    const field = event.target.elements.token;
    use(tokenIn(field.value) ?? field.value.trim());
    field.value = '';
  };
  const wrong = refusal.code === 'unauthorized';
  return h('main', {class: 'sign-in'}, h('form', {class: 'card', onsubmit},
    h('h1', null, 'This page needs a token'),
    h('p', null, prose(wrong ? `To get in, ${refusal.remedy}.` : 'This node is no controller, so it takes only a read-only token.')),
    h('label', null, 'Token', h('input', {id: 'token', name: 'token', type: 'password', autocomplete: 'off', required: true})),
    (currentToken() || !wrong) && h('p', {class: 'note bad', role: 'alert'},
      wrong ? 'That token is wrong, or was revoked.' : 'It has now seen an admin token. Replace that token if you distrust the node.'),
    h('button', {class: 'primary'}, 'Open')));
}
