// Figures that are drawn when they come into view, with tooltips and downloads.

const SETTING_FIELD = 'setting';  // kSettingField in figure.h.
// A figure that is too wide shrinks to this fraction of its size at most, and then scrolls.
const MIN_FIGURE_SCALE = 0.7;

const tooltip = createElement('dl', {id: 'tooltip', role: 'tooltip', hidden: true});

/**
 * Vega's tooltip handler.
 * @param {!Object} handler
 * @param {!MouseEvent} event
 * @param {!Object} item
 * @param {?Object|string} content
 */
function showTooltip(handler, event, item, content) {
  tooltip.hidden = content === null || content === undefined || content === '';
  if (tooltip.hidden) return;
  const entries = typeof content === 'object' ? Object.entries(content) : [['', content]];
  tooltip.replaceChildren(...entries.flatMap(
      ([key, value]) => [createElement('dt', {}, key), createElement('dd', {}, String(value))]));
  const getOffset = (pointer, size, limit) =>
      `${Math.max(0, pointer + 14 + size < limit ? pointer + 14 : pointer - 14 - size)}px`;
  const {clientWidth, clientHeight} = document.documentElement;
  tooltip.style.left = getOffset(event.clientX, tooltip.offsetWidth, clientWidth);
  tooltip.style.top = getOffset(event.clientY, tooltip.offsetHeight, clientHeight);
}

/**
 * @param {!Figure} figure
 * @return {string} The same file as WriteFigureFiles() writes.
 */
function formatCsv(figure) {
  const formatField = (value) => {
    if (typeof value !== 'string') return String(value ?? '');
    const text = /^[' \t\r\n]*[=+\-@]/.test(value) ? `'${value}` : value;
    return /[,;"\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
  };
  return [figure.headers, ...figure.rows].map((row) => row.map(formatField) + '\n').join('');
}

/**
 * @param {string} fileName
 * @param {string} content
 */
function downloadFile(fileName, content) {
  const href = URL.createObjectURL(new Blob([content], {type: 'application/octet-stream'}));
  createElement('a', {href, download: fileName}).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

/**
 * Draws `figure` in `plot`. If its panels wrap, each row has as many as fit in `maxWidth`.
 * @param {!Figure} figure
 * @param {!HTMLElement} plot
 * @param {number} maxWidth
 * @return {!Promise<!vega.View>}
 */
async function drawFigure(figure, plot, maxWidth) {
  const specification = structuredClone(figure.specification);
  const isWrapped = specification.facet?.field || specification.concat;
  const wrapper = isWrapped ? specification : specification.encoding?.facet;
  const {width} = specification.spec ?? specification.concat?.[0] ?? specification;
  const stride = (Number(width) || PANEL_WIDTH) + PANEL_SPACING;
  // The specification's own count may align the panels with an axis, which its multiples keep.
  const period = wrapper?.columns ?? 1;
  const roundDown = (count) =>
      Math.max(1, Math.floor(count < period ? count : count - count % period));
  // The width of the axes and legends is known only after drawing. Start from the least.
  let columnCount = roundDown((maxWidth - 40) / stride);
  while (true) {
    if (wrapper) wrapper.columns = columnCount;
    const options = {renderer: 'svg', logger: vega.logger(vega.Warn), container: plot, hover: true};
    const view =
        await createVegaView({...figure, specification}, options).tooltip(showTooltip).runAsync();
    const drawnWidth = plot.querySelector('svg').width.baseVal.value;
    if (!wrapper || columnCount === 1 || drawnWidth <= maxWidth) {
      plot.parentNode.style.setProperty('--width', `${drawnWidth}px`);
      plot.style.setProperty('--min-width', `${drawnWidth * MIN_FIGURE_SCALE}px`);
      return view;
    }
    view.finalize();
    columnCount = roundDown(columnCount * maxWidth / drawnWidth);
  }
}

/**
 * Appends `figure` to `group`, the flex container of consecutive figures.
 * @param {!Figure} figure
 * @param {?Filters} filters
 * @param {!HTMLElement} group
 */
function appendFigure(figure, filters, group) {
  const settingIndex = figure.fields.indexOf(SETTING_FIELD);
  const filterFigure = () => {
    const excludedNames =
        new Set([...filters?.excludedIndices ?? []].map((index) => filters.settings[index].name));
    return {...figure, rows: figure.rows.filter((row) => !excludedNames.has(row[settingIndex]))};
  };
  const plot = createElement('div', {className: 'plot'});
  const element = createElement('figure', {ariaBusy: 'true'});
  let view = null;
  let isVisible = false;
  let drawing = Promise.resolve();  // Serializes the redraws.

  const redraw = async () => {
    if (element.ariaBusy !== 'true') return;
    view?.finalize();
    view = null;
    const filtered = filterFigure();
    // Keeps the page's scroll position while the plot is empty.
    plot.style.minHeight = `${plot.offsetHeight}px`;
    try {
      if (filtered.rows.length > 0) view = await drawFigure(filtered, plot, group.clientWidth);
      if (!view) plot.replaceChildren('No data matches the filters.');
    } catch (error) {
      plot.replaceChildren(`This figure can't be drawn: ${error}`);
      console.error(error);
    }
    plot.style.minHeight = '';
    plot.ariaLabel = figure.title;
    element.ariaBusy = 'false';
  };
  const draw = () => drawing = drawing.then(redraw);
  const invalidate = () => {
    element.ariaBusy = 'true';
    if (isVisible) setTimeout(draw);
  };
  new IntersectionObserver((entries) => {
    isVisible = entries.at(-1).isIntersecting;
    if (isVisible) setTimeout(draw);
  }, {rootMargin: '300px'}).observe(element);
  let drawnGroupWidth = 0;
  observeWidth(group, () => {
    if (drawnGroupWidth) invalidate();
    drawnGroupWidth = group.clientWidth;
  });
  if (settingIndex >= 0) filters?.addEventListener('change', invalidate);
  addEventListener('beforeprint', () => group.checkVisibility() && draw());

  const createDownloadButton = (format, getContent) => createElement(
      'button', {
        ariaLabel: `Download ${figure.title} as ${format}`,
        onclick: async () => {
          await draw();
          if (view) downloadFile(`${figure.name}.${format.toLowerCase()}`, await getContent());
        },
      },
      format);
  element.append(
      createElement(
          'figcaption', {}, createElement('h3', {}, figure.title),
          createElement(
              'span', {className: 'downloads'}, createDownloadButton('SVG', () => exportSvg(view)),
              createDownloadButton('CSV', () => formatCsv(filterFigure()))),
          createElement('p', {className: 'caption'}, figure.caption)),
      plot);
  group.append(element);
}
