// Sortable tables that adapt to the window's width.

/**
 * @typedef {{text: string, detail: (string|undefined), value: (number|undefined),
 *     heat: (number|undefined), isBest: (boolean|undefined), viewId: (string|undefined)}} Cell
 * @typedef {{title: string, caption: string, labelColumnCount: number,
 *     columns: !Array<{header: string, isNumeric: boolean}>,
 *     rows: !Array<{cells: !Array<!Cell>, settingIndex: number}>}} Table
 */

// A longer table shows this many rows until the reader asks for all.
const MAX_INITIAL_ROW_COUNT = 30;
const COLLATOR = new Intl.Collator('en', {numeric: true});

/**
 * @param {!Cell} cell
 * @param {boolean} isNumeric
 * @param {boolean} isLabel
 * @return {!HTMLElement}
 */
function renderCell(cell, isNumeric, isLabel) {
  const text = cell.viewId === undefined ?
      createElement('span', {}, cell.text) :
      createElement('a', {href: formatFragment(cell.viewId)}, cell.text);
  const element = createElement(isLabel ? 'th' : 'td', isLabel ? {scope: 'row'} : {}, text);
  if (cell.detail) element.append(' ', createElement('small', {}, cell.detail));
  element.classList.toggle('numeric', isNumeric);
  element.classList.toggle('best', cell.isBest === true);
  element.style.setProperty('--length', cell.text.length);
  if (cell.heat !== undefined) element.style.setProperty('--heat', cell.heat);
  return element;
}

/**
 * Numbers precede text, and missing values are last in both directions.
 * @param {!Cell} a
 * @param {!Cell} b
 * @param {number} direction 1 for ascending, -1 for descending.
 * @return {number}
 */
function compareCells(a, b, direction) {
  const [x, y] = [a, b].map((cell) => cell.value ?? (cell.text ? Number(cell.text) : NaN));
  if (!isNaN(x) && !isNaN(y)) return direction * (x - y);
  return isNaN(x) - isNaN(y) || !a.text - !b.text || direction * COLLATOR.compare(a.text, b.text);
}

/**
 * Selects the first layout in which the table fits: one line a row, wrapped cells, or scrolling.
 * @param {!HTMLElement} container
 * @param {number} labelColumnCount These columns stay in view, up to half of the width.
 */
function fitTable(container, labelColumnCount) {
  const table = container.firstChild;
  for (const layout of ['', 'compact', 'compact scrolling']) {
    container.className = `table ${layout}`;
    if (table.offsetWidth <= container.clientWidth) break;
  }
  const isScrolling = container.classList.contains('scrolling');
  container.tabIndex = isScrolling ? 0 : -1;
  const widths = [...table.rows[0].cells].map((cell) => cell.getBoundingClientRect().width);
  let offset = 0;
  for (let index = 0; index < labelColumnCount; offset += widths[index++]) {
    const isSticky = isScrolling && offset + widths[index] < container.clientWidth / 2;
    for (const row of table.rows) {
      row.cells[index].classList.toggle('sticky', isSticky);
      row.cells[index].style.left = isSticky ? `${offset}px` : '';
    }
  }
}

/**
 * @param {!Table} table
 * @param {?Filters} filters
 * @return {!HTMLElement}
 */
function renderTable(table, filters) {
  const rows = table.rows.map((row) => {
    const cells = row.cells.map(
        (cell, index) =>
            renderCell(cell, table.columns[index].isNumeric, index < table.labelColumnCount));
    return {...row, element: createElement('tr', {}, ...cells)};
  });
  const body = createElement('tbody', {}, ...rows.map((row) => row.element));

  const headers = table.columns.map(({header, isNumeric}, index) => {
    const button = createElement('button', {title: 'Sort'}, ...insertWordBreaks(header));
    const className = isNumeric ? 'numeric' : '';
    const element = createElement('th', {scope: 'col', className}, button);
    element.onclick = () => {
      const direction = element.ariaSort === 'ascending' ? -1 : 1;
      for (const other of headers) other.ariaSort = null;
      element.ariaSort = direction > 0 ? 'ascending' : 'descending';
      rows.sort((a, b) => compareCells(a.cells[index], b.cells[index], direction));
      body.append(...rows.map((row) => row.element));
      updateRows();
    };
    return element;
  });
  const head = createElement('thead', {}, createElement('tr', {}, ...headers));
  const container = createElement(
      'div', {className: 'table'}, createElement('table', {ariaLabel: table.title}, head, body));

  let isExpanded = false;
  const expandButton = createElement('button', {className: 'expand'});
  const updateRows = () => {
    let count = 0;
    for (const {element, settingIndex} of rows) {
      element.hidden = filters?.excludedIndices.has(settingIndex) ?? false;
      if (!element.hidden) ++count;
      element.classList.toggle('collapsed', !isExpanded && count > MAX_INITIAL_ROW_COUNT);
    }
    expandButton.hidden = isExpanded || count <= MAX_INITIAL_ROW_COUNT;
    expandButton.textContent = `Show all ${count} rows`;
    fitTable(container, table.labelColumnCount);
  };
  expandButton.onclick = () => {
    isExpanded = true;
    updateRows();
  };
  updateRows();
  observeWidth(container, updateRows);
  filters?.addEventListener('change', updateRows);
  return createElement(
      'div', {}, createElement('h3', {}, table.title),
      createElement('p', {className: 'caption'}, table.caption), container, expandButton);
}
