// Renders the view that the URL's fragment selects. page.cc defines the JSON that it reads.

/**
 * @typedef {{heading: string, blocks: !Array<!Object>}} Section
 * @typedef {{title: string, sections: !Array<!Section>}} View
 */

/**
 * @param {!Section} section
 * @param {?Filters} filters
 * @return {!HTMLElement}
 */
function renderSection(section, filters) {
  const element = createElement('section', {}, createElement('h2', {}, section.heading));
  for (const block of section.blocks) {
    if (block.type === 'figure') {
      if (!element.lastChild.matches('.figures')) {
        element.append(createElement('div', {className: 'figures'}));
      }
      appendFigure(block, filters, element.lastChild);
    } else if (block.type === 'table') {
      element.append(renderTable(block, filters));
      element.lastChild.querySelector('h3').hidden = block.title === section.heading;
    } else if (block.type === 'paragraph') {
      element.append(createElement('p', {}, block.text));
    } else {
      const text = createElement('pre', {}, block.text);
      const summary = createElement('summary', {}, block.summary);
      element.append(block.summary ? createElement('details', {}, summary, text) : text);
    }
  }
  return element;
}

/**
 * @param {string} viewId Empty for the main view.
 * @param {!View} view
 * @param {?Filters} filters
 * @return {!HTMLElement}
 */
function renderView(viewId, view, filters) {
  const links = view.sections.map(
      (section, index) =>
          createElement('a', {href: formatFragment(viewId, index)}, section.heading));
  if (viewId) links.unshift(createElement('a', {href: '#'}, `\u2190 ${report.title}`));
  const title = createElement('h1', {tabIndex: -1}, view.title);
  const header = createElement('header', {}, createElement('nav', {}, title, ...links));
  if (filters) header.append(filters.element);
  const sections = view.sections.map((section) => renderSection(section, filters));
  const element = createElement('div', {}, header, createElement('main', {}, ...sections));
  new ResizeObserver(() => element.style.setProperty('--header-height', `${header.offsetHeight}px`))
      .observe(header);
  return element;
}

function showSelectedView() {
  // Vega refers to a gradient by the page's URL, and makes an invalid one from an empty fragment.
  if (location.href.endsWith('#')) history.replaceState(null, '', location.href.slice(0, -1));
  const parameters = new URLSearchParams(location.hash.slice(1));
  const viewIndex = report.viewIds.indexOf(parameters.get('view') ?? '');
  const previous = current;
  current = renderedViews[Math.max(viewIndex, 0)] ??= {
    element:
        renderView(parameters.get('view'), JSON.parse(viewSources[viewIndex].textContent), null),
  };
  if (current !== previous) {
    if (previous) {
      previous.scrollY = scrollY;
      previous.focusedElement = document.activeElement;
      previous.element.hidden = true;
    }
    tooltip.hidden = true;
    current.element.hidden = false;
    if (!current.element.isConnected) document.querySelector('footer').before(current.element);
    const title = current.element.querySelector('h1');
    document.title = title.textContent;
    if (previous) (current.focusedElement ?? title).focus({preventScroll: true});
    if (current.scrollY !== undefined) return scrollTo(0, current.scrollY);
  }
  const section = current.element.querySelectorAll('section')[parameters.get('section')];
  if (section) {
    section.scrollIntoView();
  } else {
    scrollTo(0, 0);
  }
}

// The first is the main view. The others are parsed only when they are selected.
const viewSources = document.querySelectorAll('script[type="application/json"]');
const report = JSON.parse(viewSources[0].textContent);
const hasFilters = report.settings.length > 1 && report.axes.length > 0;
/** @type {!Array<{element: !HTMLElement, scrollY: ?number, focusedElement: ?Element}>} */
const renderedViews = [
  {element: renderView('', report, hasFilters ? new Filters(report.axes, report.settings) : null)},
];
let current = null;

history.scrollRestoration = 'manual';
document.body.append(tooltip);
addEventListener('hashchange', showSelectedView);
addEventListener('scroll', () => tooltip.hidden = true);
// A link to the current fragment causes no hashchange event.
addEventListener('click', ({target}) => target.href === location.href && showSelectedView());
showSelectedView();
