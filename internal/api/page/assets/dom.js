// Builders for elements. A string among the children always becomes a text node.

export const $ = (id) => document.getElementById(id);

// el leaves out children that are false, null or undefined, so that one can be written as a condition.
export function el(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

export function withAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

export const shape = (tag, attributes) => withAttributes(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes);

// setText leaves equal text alone, so that a selection lasts and a screen reader does not repeat it.
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

// showText is setText for an element that is hidden while it has nothing to say.
export function showText(element, text) {
  setText(element, text || "");
  element.hidden = !text;
}

// morph makes a node equal to a fresh one and keeps what it can of it, so that focus,
// selection and scrolling last through an update. Listeners are not carried over: see onAction.
export function morph(node, fresh) {
  if (node.nodeName !== fresh.nodeName) {
    node.replaceWith(fresh);
  } else if (node.nodeType === Node.TEXT_NODE) {
    if (fresh.data.startsWith(node.data)) node.appendData(fresh.data.slice(node.length));
    else node.data = fresh.data;
  } else if (!node.isEqualNode(fresh)) {
    for (const name of node.getAttributeNames()) if (!fresh.hasAttribute(name)) node.removeAttribute(name);
    for (const { name, value } of fresh.attributes) {
      if (name === "style") node.style.cssText = value; // the policy forbids setting the attribute
      else if (node.getAttribute(name) !== value) node.setAttribute(name, value);
    }
    morphChildren(node, [...fresh.childNodes]);
  }
}

export function morphChildren(parent, children) {
  const fresh = children.filter(Boolean), old = [...parent.childNodes];
  fresh.forEach((child, i) => (old[i] ? morph(old[i], child) : parent.append(child)));
  for (const child of old.slice(fresh.length)) child.remove();
}

// onAction calls the handler that a clicked button names in its data-action.
export function onAction(root, handlers) {
  root.addEventListener("click", (event) => {
    const button = event.target.closest("[data-action]");
    if (button && button.ariaDisabled !== "true") handlers[button.dataset.action]?.(button);
  });
}

let toastTimer;

export function toast(text) {
  $("toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => $("toast").replaceChildren(), 1500 + 50 * text.length);
}

// speak is heard by a screen reader, and not seen.
export const speak = (text) => $("spoken").replaceChildren(text);
