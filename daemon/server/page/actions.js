// The changes that the page can make. Each asks first, in a dialog that shows a refusal in place.

import {call} from './api.js';
import {h, patch} from './dom.js';
import {sentence, spell} from './words.js';

const dialog = document.querySelector('dialog');

// outcome is the latest word on what was asked for, and goes by itself unless it is bad news.
export const outcome = {text: '', failed: false};
let fading;

export function tell(text, failed = false) {
  Object.assign(outcome, {text, failed});
  clearTimeout(fading);
  if (!failed) fading = setTimeout(() => (outcome.text = ''), 8000);
}

function ask({title, body, verb, send, done}) {
  let busy = false;
  const draw = error => patch(dialog, [h('form', {onsubmit},
    h('h2', {id: 'question'}, title),
    body,
    error && h('p', {class: 'note bad', role: 'alert'}, sentence(error)),
    h('div', {class: 'buttons'},
      h('button', {type: 'button', onclick: () => dialog.close()}, 'Cancel'),
      h('button', {class: 'primary', 'aria-disabled': busy && 'true'}, verb)))]);

  async function onsubmit(event) {
    event.preventDefault();
    if (busy) return;
    busy = true;
    draw();
    try {
      const ids = await send(Object.fromEntries(new FormData(event.target)));
      dialog.close();
      follow(ids, done);
    } catch (error) {
      busy = false;
      if (event.target.isConnected && dialog.open) draw(error);
      else tell(error.message, true);
    }
  }
  patch(dialog, []);
  draw();
  dialog.showModal();
}

async function follow(ids, done) {
  try {
    for (const id of ids) {
      let operation;
      do {
        await new Promise(resolve => setTimeout(resolve, 400));
        operation = await call('GET', ['operations', id]);
        if (operation.state === 'failed') throw operation.error;
      } while (operation.state !== 'done');
    }
    tell(done);
  } catch (error) {
    tell(error.remedy ? `${error.message}; ${error.remedy}` : error.message, true);
  }
}

const idsOf = operations => operations.map(operation => operation.id);

const choice = (legend, name, chosen, options) => h('fieldset', {key: name},
  h('legend', null, legend),
  options.map(({value, hint, disabled}) => h('label', {class: 'option'},
    h('input', {type: 'radio', name, value, checked: value === chosen, disabled, required: true}),
    h('b', null, value),
    hint && h('span', null, hint))));

export function move(policy, nodes) {
  const holders = policy.lease.holders.map(holder => holder.holderNodeId);
  const targets = policy.placements.filter(p => !holders.includes(p.nodeId)).map(p => {
    const bar = policy.lease.excludedNodes.find(e => e.nodeId === p.nodeId)?.reason ??
      (nodes.find(n => n.name === p.nodeId)?.drained ? 'drained' : undefined);
    const work = p.replica?.promotable === false ? 'must be filled with the data first' :
      p.state !== 'standby' ? 'must prepare first' : p.notReady ? `not ready: ${p.notReady.code}` : 'its standby is prepared';
    return {value: p.nodeId, disabled: Boolean(bar), hint: bar ?? work};
  });
  ask({
    title: `Move ${policy.name}`,
    body: [
      h('p', null, targets.length ? 'The copy stops, and only then starts on the other node.' : 'No other candidate is free.'),
      holders.length > 1 && choice('From', 'from', holders[0], holders.map(value => ({value}))),
      targets.length > 0 && choice('To', 'to', (targets.find(t => !t.disabled && policy.data?.inSync?.includes(t.value)) ?? targets.find(t => !t.disabled))?.value, targets),
    ],
    verb: 'Move',
    send: async form => idsOf(await call('POST', ['policies', policy.name, 'move'], form)),
    done: `${policy.name} has moved.`,
  });
}

export function amend(policy, nodes) {
  const witnesses = nodes
    .filter(n => n.name === policy.witness ||
      (n.roles.some(role => role === 'relay' || role === 'runner') && !policy.placements.some(p => p.nodeId === n.name)))
    .map(n => ({value: n.name, hint: n.online ? n.roles.join(', ') : 'does not answer'}));
  ask({
    title: `Settings of ${policy.name}`,
    body: [
      h('p', null, 'No copy restarts. Change the policy’s file too, or its next apply undoes this.'),
      choice('In a network split', 'partitionMode', policy.lease.partitionMode, [
        {value: 'strict', hint: 'only the side with a majority serves'},
        {value: 'available', hint: 'each side serves: two copies at once'},
      ]),
      choice('Witness, where the candidates need one', 'witness', policy.witness, [
        {value: 'auto', hint: 'the node farthest from the candidates'}, ...witnesses,
      ]),
    ],
    verb: 'Save',
    send: async form => [(await call('PATCH', ['policies', policy.name], form)).operation].filter(Boolean),
    done: `The settings of ${policy.name} are in force.`,
  });
}

export function drain(node) {
  const verb = node.drained ? 'Undrain' : 'Drain';
  const moves = node.holds.length ? `${spell(node.holds)} will move to other nodes. ` : '';
  ask({
    title: `${verb} ${node.name}`,
    body: h('p', null, node.drained ? 'It may run copies again.' : `${moves}It will take no copy until it is undrained, and will still vote.`),
    verb,
    send: async () => idsOf(await call('POST', ['nodes', node.name, verb.toLowerCase()])),
    done: `${node.name} is ${verb.toLowerCase()}ed.`,
  });
}
