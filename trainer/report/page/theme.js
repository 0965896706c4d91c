// Turns a figure into a Vega view, in the same way for the page and for SVG files.

/**
 * @typedef {{name: string, title: string, caption: string, specification: !Object,
 *     fields: !Array<string>, headers: !Array<string>,
 *     rows: !Array<!Array<number|string|null>>}} Figure
 */

const PANEL_WIDTH = 300;
const PANEL_SPACING = 20;

const THEME = {
  background: 'white',
  padding: 8,
  font: 'Helvetica, Arial, Liberation Sans, sans-serif',
  aria: false,  // A description of each mark would double the size and the time.
  view: {stroke: null, continuousWidth: PANEL_WIDTH, continuousHeight: 200},
  facet: {spacing: PANEL_SPACING},
  concat: {spacing: PANEL_SPACING},
  axis: {
    labelFontSize: 11,
    titleFontSize: 12,
    titleFontWeight: 'normal',
    titlePadding: 6,
    labelSeparation: 6,
    labelLimit: 320,
    maxExtent: 340,
    domainColor: '#555',
    tickColor: '#555',
    gridColor: '#e6e6e6',
  },
  legend: {
    layout: {margin: 22},
    labelFontSize: 11,
    titleFontSize: 12,
    labelLimit: 320,
    titleLimit: 320
  },
  header: {labelFontSize: 12, titleFontSize: 12, labelPadding: 6, titlePadding: 4},
  title: {fontSize: 13},
  mark: {color: '#0072b2'},
  line: {strokeWidth: 1.6},
  range: {
    // Okabe and Ito's palette for color blindness, then gray and wine. Its faint yellow is last.
    category:
        '#0072b2 #d55e00 #009e73 #cc79a7 #e69f00 #56b4e9 #000000 #999999 #882255 #f0e442'.split(
            ' '),
    ordinal: {scheme: 'viridis', extent: [0, 0.9]},
    ramp: {scheme: 'viridis', extent: [0, 0.9]},
    heatmap: {scheme: 'blues'},
  },
};

/**
 * Returns a copy of `specification` with its tooltips' titles escaped. Vega-Lite copies them into
 * the string literals of an expression, and itself escapes only quotes.
 * @param {!Object} specification
 * @return {!Object}
 */
function escapeTooltipTitles(specification) {
  const escapeTitle = (title) => title?.replaceAll('\\', '\\\\').replace(/\s/g, ' ');
  return JSON.parse(JSON.stringify(specification), (key, value) => {
    if (key !== 'tooltip' || !Array.isArray(value)) return value;
    return value.map((entry) => ({...entry, title: escapeTitle(entry.title)}));
  });
}

/**
 * @param {!Figure} figure
 * @param {{logger: !Object, renderer: string}} options Of vega.View.
 * @return {!vega.View} A view that has not run yet.
 */
function createVegaView(figure, options) {
  const specification = {...escapeTooltipTitles(figure.specification), data: {name: 'rows'}};
  const compiled = vegaLite.compile(specification, {config: THEME, logger: options.logger}).spec;
  // Added after compilation, which would copy the rows several times.
  compiled.data.find((source) => source.name === 'rows').values = figure.rows.map(
      (row) => Object.fromEntries(figure.fields.map((field, index) => [field, row[index]])));
  return new vega.View(vega.parse(compiled), options);
}

/**
 * @param {!vega.View} view
 * @return {!Promise<string>} An SVG file, with the characters that XML forbids replaced.
 */
async function exportSvg(view) {
  const svg = await view.toSVG();
  return svg.toWellFormed().replace(/[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]/g, '\ufffd') + '\n';
}
