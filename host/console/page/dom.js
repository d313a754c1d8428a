// Builds and updates elements. Strings only ever become text nodes, so a job's names and cells can't become markup.

export const byId = (id) => document.getElementById(id);

export const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.filter((child) => child != null));
  return element;
}

/** Leaves equal text alone, which keeps a selection and stops a screen reader from repeating it. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

const keys = new WeakMap();

/** Gives `parent` one child for each item. An unchanged item keeps its element, and so its selection and scroll anchor. */
export function setList(parent, items, build) {
  const unused = new Map();
  for (const child of parent.children) {
    const key = keys.get(child);
    if (!unused.has(key)) unused.set(key, []);
    unused.get(key).push(child);
  }
  const children = items.map((item) => {
    const key = JSON.stringify(item);
    const child = unused.get(key)?.shift() ?? build(item);
    keys.set(child, key);
    return child;
  });
  for (const child of [...unused.values()].flat()) child.remove();
  children.forEach((child, index) => {
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index] ?? null);
  });
}
