// The controls that select settings by their labels.

// An axis with more values, as in a random search, gets a drop-down list instead of buttons.
const MAX_BUTTON_COUNT = 10;

/** Dispatches a `change` event when the set of excluded settings changes. */
class Filters extends EventTarget {
  /**
   * @param {!Array<string>} axes
   * @param {!Array<{name: string, labels: !Array<string>}>} settings
   */
  constructor(axes, settings) {
    super();
    this.axes = axes;
    this.settings = settings;
    /** @type {!Set<number>} Indices in `settings`. */
    this.excludedIndices = new Set();

    this.groups = axes.map((axis, axisIndex) => this.createGroup(axis, axisIndex));
    this.search = createElement('input', {
      type: 'search',
      placeholder: 'Filter: text, or lr<0.001',
      ariaLabel: 'Filter the settings by text, or by a comparison such as lr<0.001',
    });
    this.status = createElement('output', {});
    this.element = createElement(
        'form', {className: 'filters'}, ...this.groups.filter((group) => group.elements.length > 0),
        this.search, createElement('button', {type: 'reset'}, 'Reset'), this.status);
    this.element.oninput = () => this.update();
    this.element.onreset = () => setTimeout(() => this.update());
    this.element.onsubmit = (event) => event.preventDefault();
    this.update();
  }

  /**
   * @param {string} axis
   * @param {number} axisIndex
   * @return {!HTMLFieldSetElement} Without controls if the axis has only one value.
   */
  createGroup(axis, axisIndex) {
    const labels = [...new Set(this.settings.map((setting) => setting.labels[axisIndex]))];
    if (labels.every((label) => !isNaN(label))) labels.sort((a, b) => a - b);
    const group = createElement('fieldset', {}, createElement('legend', {}, axis));
    if (labels.length > MAX_BUTTON_COUNT) {
      group.append(createElement(
          'select', {ariaLabel: axis}, createElement('option', {className: 'all'}, 'all'),
          ...labels.map((value) => createElement('option', {value}, value))));
    } else if (labels.length > 1) {
      for (const value of labels) {
        const checkbox = createElement('input', {type: 'checkbox', value});
        group.append(createElement('label', {title: value}, checkbox, value || '(none)'));
      }
    }
    return group;
  }

  /**
   * @param {string} term Part of "AXIS=LABEL", or part of an axis, a comparison and a number.
   * @param {!Array<string>} labels Of a setting.
   * @return {boolean}
   */
  matchTerm(term, labels) {
    const [, name, operator, operand] = term.match(/^(.+?)(<=|>=|<|>|=)(.+)$/) ?? [];
    return this.axes.some((axis, axisIndex) => {
      if (isNaN(operand)) return `${axis}=${labels[axisIndex]}`.toLowerCase().includes(term);
      const difference = parseFloat(labels[axisIndex]) - operand;
      return axis.toLowerCase().includes(name) &&
          operator.includes(['<', '=', '>'][Math.sign(difference) + 1]);
    });
  }

  update() {
    const selections = this.groups.map(
        (group) => [...group.querySelectorAll(':checked:not(.all)')].map(({value}) => value));
    const terms =
        this.search.value.toLowerCase().replace(/\s*([<>=]+)\s*/g, '$1').match(/\S+/g) ?? [];
    const isIncluded = ({labels}) =>
        selections.every((values, index) => !values.length || values.includes(labels[index])) &&
        terms.every((term) => this.matchTerm(term, labels));

    const excluded = [...this.settings.keys()].filter((index) => !isIncluded(this.settings[index]));
    const count = this.settings.length;
    this.status.textContent = `${count - excluded.length} of ${count} settings`;
    if (String(excluded) === String([...this.excludedIndices])) return;
    this.excludedIndices = new Set(excluded);
    this.dispatchEvent(new Event('change'));
  }
}
