// Calls the node. The API token is kept for this tab only, and is sent in a header: no other site can borrow it.

export function setToken(token) {
  sessionStorage.setItem('token', token);
}

export const hasToken = () => Boolean(sessionStorage.getItem('token'));

export function takeTokenFromAddress() {
  const token = new URLSearchParams(location.hash.slice(1)).get('token');
  if (token) {
    setToken(token);
    history.replaceState(null, '', location.pathname);
  }
}

// It throws the API's {code, message, remedy}.
export async function call(method, path, body) {
  let response, answer;
  try {
    response = await fetch(`v1/${path.map(encodeURIComponent).join('/')}`, {
      method,
      body: body && JSON.stringify(body),
      headers: hasToken() ? {Authorization: `Bearer ${encodeURIComponent(sessionStorage.getItem('token'))}`} : {},
      signal: AbortSignal.timeout(method === 'GET' ? 5000 : 60000),
    });
    answer = await response.json();
  } catch {
    throw {code: 'daemon_unreachable', message: 'the node does not answer'};
  }
  if (!response.ok) throw answer.error ?? {code: 'internal', message: `the answer was ${response.status}`};
  return answer;
}
