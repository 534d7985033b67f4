// Describes elements, and makes the document match a description. It changes only what differs, so focus and selection
// outlast each update. A string only ever becomes a text node.

export const h = (tag, attributes, ...children) => ({
  tag,
  attributes: attributes ?? {},
  children: children.flat(Infinity).filter(child => child !== undefined && child !== null && child !== false && child !== ''),
});

const shown = new WeakMap();

/**
 * @param {Element} parent
 * @param {any[]} children What h returns, and strings.
 */
export function patch(parent, children) {
  const spare = new Map();
  for (const node of parent.childNodes) {
    const id = identity(shown.get(node) ?? '');
    spare.set(id, spare.get(id) ?? []).get(id).push(node);
  }
  const nodes = children.map(child => spare.get(identity(child))?.shift() ?? create(parent, child));
  for (const node of [...spare.values()].flat()) node.remove();
  nodes.forEach((node, i) => {
    place(parent, node, i);
    if (children[i].tag) {
      update(node, children[i]);
    } else if (node.data !== String(children[i])) {
      node.data = children[i];
    }
  });
}

// An element that is moved loses the focus, so the one that has it stays, and the others go round it.
function place(parent, node, i) {
  while (parent.childNodes[i] !== node) {
    if (node.contains(document.activeElement)) parent.append(parent.childNodes[i]);
    else parent.insertBefore(node, parent.childNodes[i] ?? null);
  }
}

// An element's key, else its first class, says which it is.
const identity = d => (d.tag ? `${d.tag} ${d.attributes.key ?? d.attributes.class?.split(' ')[0] ?? ''}` : 'text');

function create(parent, child) {
  if (!child.tag) return document.createTextNode(child);
  return document.createElementNS(child.tag === 'svg' ? 'http://www.w3.org/2000/svg' : parent.namespaceURI, child.tag);
}

function update(element, next) {
  const before = shown.get(element)?.attributes ?? {};
  for (const name of Object.keys({...before, ...next.attributes})) {
    const value = next.attributes[name];
    if (value === before[name] || name === 'key') continue;
    if (name.startsWith('on') || name === 'checked') {
      element[name] = value;
    } else if (name.startsWith('--')) {
      element.style.setProperty(name, value);
    } else if (value === undefined || value === false) {
      element.removeAttribute(name);
    } else {
      element.setAttribute(name, value === true ? '' : value);
    }
  }
  shown.set(element, next);
  patch(element, next.children);
}
