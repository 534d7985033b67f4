// Figures and lists, as people say them.

import {h} from './dom.js';

export const count = (n, one, many) => `${n} ${n === 1 ? one : many}`;

export const spell = names => new Intl.ListFormat('en-GB').format(names);

/**
 * Names the first few, and counts the rest.
 * @param {string[]} names
 */
export const few = names => spell(names.length > 7 ? [...names.slice(0, 6), `${names.length - 6} more`] : names);

export function span(seconds) {
  if (seconds < 0.01) return `${(Math.max(0, seconds) * 1000).toFixed(1)} ms`;
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 10) return `${seconds.toFixed(1)} s`;
  if (seconds < 120) return `${Math.floor(seconds)} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 172800) return `${Math.floor(seconds / 3600)} h`;
  return `${Math.floor(seconds / 86400)} d`;
}

const units = {ns: 1e-9, us: 1e-6, µs: 1e-6, ms: 1e-3, s: 1, m: 60, h: 3600, d: 86400};

// The API writes a duration as in a policy file: 1m30s.
export const seconds = duration =>
  [...duration.matchAll(/([\d.]+)([a-zµ]+)/g)].reduce((sum, [, n, unit]) => sum + n * units[unit], 0);

export const clock = ms => new Date(ms).toLocaleString([], {dateStyle: 'medium', timeStyle: 'medium'});

/**
 * @param {string} time
 * @param {number} now
 */
export const ago = (time, now) => `${elapsed(time, now)} ago`;

/**
 * @param {string} since
 * @param {number} now
 */
export const elapsed = (since, now) => span(Math.max(1, Math.round((now - Date.parse(since)) / 1000))).replace('.0', '');

// Messages put commands between backquotes.
export const prose = text =>
  (text.split('`').length % 2 ? text.split('`').map((part, i) => (i % 2 ? h('code', null, part) : part)) : text);

/** @param {import('./types.js').Refusal} error */
export const withRemedy = error => (error.remedy ? `${error.message}; ${error.remedy}` : error.message);

/**
 * @param {import('./types.js').Reason} reason
 * @param {import('./types.js').Tone} tone
 */
export const note = (reason, tone) => h('p', {class: `note ${tone}`},
  prose(reason.message),
  reason.changeAt && `; the mode changes at ${clock(reason.changeAt)}`,
  ' ', h('small', null, reason.code));
