// What Vega needs in QuickJS, which has no browser APIs. It is evaluated before the libraries.

/**
 * Vega-Lite clones only arrays and plain objects.
 * @param {*} value
 * @return {*}
 */
function structuredClone(value) {
  if (Array.isArray(value)) return value.map(structuredClone);
  if (value === null || typeof value !== 'object') return value;
  return Object.fromEntries(Object.entries(value).map(([key, v]) => [key, structuredClone(v)]));
}

// Upper bounds of the advance widths in the theme's fonts, in ems. The first match applies.
const CHARACTER_WIDTHS = [
  [/[ijl']/, 0.23],
  [/[ft I.,:;!|/\\[\]]/, 0.28],
  [/[r()\-"`{}*]/, 0.37],
  [/[cksvxyzJ]/, 0.5],
  [/[mMW%@\u2014\u2026]/, 0.95],
  [/[wA-Z&]/, 0.76],
  [/[a-z0-9_#$?]/, 0.56],
  [/[\0-\u052f\u2212]/, 0.67],
  [/./su, 1],
];

/**
 * Replaces Vega's estimate of 0.8 em for every character, which truncates labels that fit.
 * @param {{fontSize: (number|undefined), fontWeight: (string|number|undefined),
 *     limit: (number|undefined)}} item
 * @param {*} text
 * @return {number} The width in pixels.
 */
function estimateTextWidth(item, text) {
  let width = 0;
  for (const character of String(text ?? '').trim()) {
    width += CHARACTER_WIDTHS.find(([pattern]) => pattern.test(character))[1];
  }
  const isBold = item.fontWeight === 'bold' || item.fontWeight >= 600;
  width *= (item.fontSize ?? 11) * (isBold ? 1.1 : 1);
  // Vega passes the text before truncation, and truncates it if the width reaches the limit.
  return item.limit > 0 ? Math.min(width, item.limit) : width;
}

/**
 * @param {string} figureJson A Figure.
 * @return {!Promise<string>} Its SVG file.
 */
async function renderSvg(figureJson) {
  vega.textMetrics.width = estimateTextWidth;
  const errors = [];
  // Vega logs an error of its dataflow and continues.
  const logger = {...vega.logger(vega.None), error: (error) => errors.push(error)};
  const svg = await exportSvg(createVegaView(JSON.parse(figureJson), {renderer: 'none', logger}));
  if (errors.length > 0) throw errors[0];
  return svg;
}
