// Creation and updating of DOM elements.

export const getElement = (id) => document.getElementById(id);

// Strings become text nodes, so names and file names are never parsed as HTML. Falsy children are omitted.
export function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...flattenChildren(children));
  return element;
}

const flattenChildren = (children) => children.flat(Infinity).filter(Boolean);

export const createHint = (...text) => createElement("p", { className: "muted" }, text);
export const createAlert = (...text) => createElement("p", { role: "alert" }, text);
export const createButton = (text, onclick, properties = {}) => createElement("button", { type: "button", onclick, ...properties }, text);
export const announceStatus = (text) => (getElement("status-announcer").textContent = text);

// Return a text field for a subject ID, which suggests the enrolled ones.
export function createNameField(ariaLabel) {
  const field = createElement("input", { type: "text", maxLength: 200, required: true, autocomplete: "off", ariaLabel });
  field.setAttribute("list", "subject-names");
  return field;
}

// Replace the children of `parent`. An element that is rebuilt with the same id keeps the focus and its open state.
export function replaceContent(parent, ...children) {
  const previousDetails = [...parent.querySelectorAll("details[id]")];
  const focusedElement = parent.contains(document.activeElement) && document.activeElement;
  parent.replaceChildren(...flattenChildren(children));
  for (const { id, open } of previousDetails) Object.assign(getElement(id) ?? {}, { open });
  if (focusedElement) restoreFocus(getElement(focusedElement.id), parent);
}

// Make `elements` the children of `parent` without detaching the one that has the focus, which would interrupt typing.
export function syncChildren(parent, elements) {
  const focusedChild = [...parent.children].find((child) => child.contains(document.activeElement));
  const keptElements = new Set(elements);
  for (const child of [...parent.children]) if (!keptElements.has(child)) child.remove();
  let previousElement = null;
  for (const element of elements) {
    const isInOrder = element.parentNode === parent && element.previousElementSibling === previousElement;
    if (!isInOrder && element !== focusedChild) previousElement ? previousElement.after(element) : parent.prepend(element);
    previousElement = element;
  }
  if (focusedChild && !keptElements.has(focusedChild)) restoreFocus(null, parent);
}

function restoreFocus(element, parent) {
  (element ?? parent.closest("[tabindex]"))?.focus({ preventScroll: true });
}
