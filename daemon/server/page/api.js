// Calls the node. The API token is kept for this tab only, and is sent in a header: no other site can borrow it.

/** @param {string} token An empty one signs out. */
export function setToken(token) {
  sessionStorage.setItem('token', token);
}

export const currentToken = () => sessionStorage.getItem('token') ?? '';

/** @param {string} address */
export const tokenIn = address => new URLSearchParams(address.split('#')[1]).get('token');

export function takeTokenFromAddress() {
  const token = tokenIn(location.href);
  if (token) history.replaceState(null, '', location.pathname);
  return token;
}

/**
 * It throws the API's {code, message, remedy}.
 * @param {string} method
 * @param {(string | number)[]} path
 * @param {{body?: object, query?: Record<string, string>}} [request]
 * @returns {Promise<any>}
 */
export async function call(method, path, {body, query} = {}) {
  let response, answer;
  try {
    response = await fetch(`v1/${path.map(encodeURIComponent).join('/')}${query ? `?${new URLSearchParams(query)}` : ''}`, {
      method,
      body: body && JSON.stringify(body),
      headers: currentToken() ? {Authorization: `Bearer ${encodeURIComponent(currentToken())}`} : {},
      signal: AbortSignal.timeout(method === 'GET' ? 5000 : 60000),
    });
    answer = await response.json();
  } catch {
    throw method === 'GET' ?
      {code: 'daemon_unreachable', message: 'the node does not answer'} :
      {code: 'outcome_unknown', message: 'the node gave no answer, so the change may or may not have been made'};
  }
  if (!response.ok) throw answer.error ?? {code: 'internal', message: `the answer was ${response.status}`};
  return answer;
}
