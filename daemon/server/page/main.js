// Asks the node for its overview, again and again, and lays the page out.

import {call, currentToken, setToken, takeTokenFromAddress} from './api.js';
import {forgetOutput} from './crash.js';
import {drawDialog} from './dialog.js';
import {h, patch} from './dom.js';
import {policies} from './list.js';
import {nodes} from './map.js';
import {forgetOutcomes, news} from './outcomes.js';
import {drainGauges} from './policy.js';
import {refusesToken, signIn} from './signin.js';
import {change, onChange, state} from './state.js';
import {dropPassingLinkWarnings, triage} from './triage.js';
import {verdict} from './verdict.js';
import {clock, prose, withRemedy} from './words.js';

/** @import {View} from './types.js' */

const pollInterval = 250;
const stillness = matchMedia('(prefers-reduced-motion: reduce)');

/** @param {View} view */
function cluster(view) {
  const triaged = triage(view);
  const {title, element} = verdict(view, triaged);
  document.title = `${state.error ? 'No answer' : title} · Incumbent`;
  return h('main', {class: `cluster ${state.error ? 'stale' : ''}`}, element, policies(view, triaged), nodes(view));
}

/** @param {?View} view */
function bar(view) {
  const silent = view?.nodes.filter(n => !n.online).length;
  return h('header', {class: 'bar'},
    h('img', {src: 'page/icon.svg', alt: '', width: 24, height: 24}), h('b', null, 'Incumbent'),
    view && [
      h('nav', null,
        h('a', {href: '#policies'}, 'Policies'),
        h('a', {href: '#nodes'}, 'Nodes', Boolean(silent) && [' ', h('span', {class: 'badge bad', title: 'Do not answer'}, silent)])),
      h('span', {class: `state ${state.error ? 'bad' : 'good'}`, title: `Release ${view.version}`}, `${state.error ? 'lost' : 'live from'} ${view.node}`),
      currentToken() && h('button', {onclick: () => useToken('')}, 'Sign out'),
    ]);
}

function draw() {
  const {view, error} = state;
  const locked = error && refusesToken(error);
  const asking = document.getElementById('token');
  document.title = locked ? 'Sign in · Incumbent' : document.title;
  patch(/** @type {Element} */ (document.getElementById('app')), h('div', null,
    h('div', {class: 'top'}, bar(view),
      error && !locked && h('p', {class: 'note bad outage', role: 'alert'}, prose(withRemedy(error)), view && `. This is how things stood at ${clock(view.at)}.`)),
    locked ? signIn(error, useToken) : view && cluster(view),
    news()).children);
  drawDialog();
  // A browser honours autofocus only as a page loads.
  if (!asking) document.getElementById('token')?.focus();
  drainGauges(0);
}

// Nothing that was fetched with a token outlasts it.
function forget() {
  state.view = null;
  forgetOutput();
  forgetOutcomes();
}

/** @param {string} token */
function useToken(token) {
  setToken(token);
  forget();
  change({error: null});
  refresh();
}

async function refresh() {
  const [token, asked] = [currentToken(), performance.now()];
  const [view, error] = await call('GET', ['overview']).then(answer => [answer, null], refusal => [null, refusal]);
  if (token !== currentToken() || asked < state.asked) return; // A newer call speaks for the page.
  if (error) {
    if (refusesToken(error)) forget();
    if (error.code === 'not_controller') setToken(''); // It is not shown to this node again.
    change({error});
    return;
  }
  if (view.version !== (state.view ?? view).version) {
    location.reload(); // These files may not be able to draw another release's answers.
    return;
  }
  dropPassingLinkWarnings(view, asked);
  change({view, asked, arrived: performance.now(), error: null});
}

// A hidden tab asks nothing, and a large or slow cluster is asked less often.
async function poll() {
  const began = performance.now();
  if (!document.hidden && state.error?.code !== 'not_controller') await refresh().catch(reportError);
  setTimeout(poll, state.error ? 1000 : Math.min(1000, Math.max(pollInterval, performance.now() - began)));
}

let frames = 0;

// An answer that is slow to come says nothing about a lease, so the gauges stop rather than run dry.
function animate(/** @type {number} */ now) {
  if (!state.error && !stillness.matches && frames++ % 2) drainGauges(Math.max(0, Math.min(now - state.arrived, 2 * pollInterval)) / 1000);
  requestAnimationFrame(animate);
}

function useTokenInAddress() {
  const token = takeTokenFromAddress();
  if (token) useToken(token);
}

onChange(draw);
addEventListener('hashchange', useTokenInAddress);
useTokenInAddress();
poll();
requestAnimationFrame(animate);
