// DOM helpers. The page never parses a string as HTML, so users' text stays text.

/**
 * @param {string} tag
 * @param {!Object<string, *>} properties
 * @param {...(!Node|string)} children
 * @return {!HTMLElement}
 */
function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/**
 * @param {string} text Such as "model.memory.kind".
 * @return {!Array<!Node|string>} `text` with a line break opportunity after each separator.
 */
function insertWordBreaks(text) {
  return text.split(/(?<=[^\d][._/])/).flatMap((part) => [part, createElement('wbr', {})]);
}

/**
 * @param {string} viewId Empty for the main view.
 * @param {number=} sectionIndex
 * @return {string} The URL fragment that selects them.
 */
function formatFragment(viewId, sectionIndex) {
  const parameters = new URLSearchParams();
  if (viewId) parameters.set('view', viewId);
  if (sectionIndex !== undefined) parameters.set('section', sectionIndex);
  return `#${parameters}`;
}

/**
 * Calls `callback` when `element` is first laid out, and whenever its width changes.
 * @param {!Element} element
 * @param {function()} callback
 */
function observeWidth(element, callback) {
  let previousWidth = 0;
  new ResizeObserver(() => {
    const width = element.clientWidth;
    if (width === 0 || width === previousWidth) return;
    previousWidth = width;
    // A change of layout within the observer's own callback would be reported as an error.
    requestAnimationFrame(callback);
  }).observe(element);
}
