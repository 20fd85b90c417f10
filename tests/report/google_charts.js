// A stand-in for Google Charts' loader. It draws a table as Google's does, with HTML in its cells
// if `allowHtml` is set, and records the rows of each column chart in `window.columnChartRows`.
class DataTable {
  constructor(rows = [[]]) {
    [this.header, ...this.rows] = rows;
  }
  addColumn(type, label) {
    this.header.push(label ?? type);
  }
  addRows(rows) {
    this.rows.push(...rows);
  }
  sort() {}
}

class ChartDataView {
  constructor({ header, rows }) {
    Object.assign(this, { header, rows });
  }
  setColumns() {}
  setRows() {}
}

class Chart extends EventTarget {
  constructor(container) {
    super();
    this.container = container;
  }
  getSelection = () => [];
  setSelection() {}
  draw({ rows }) {
    window.columnChartRows = [...(window.columnChartRows ?? []), ...rows];
    // TFMA highlights a histogram's bars and labels at these positions in Google's SVG.
    const bars = `<g>${"<g></g>".repeat(rows.length)}</g>`;
    this.container.innerHTML = `<svg><g clip-path=""><g></g>${bars}</g><g></g><g></g>${bars}</svg>`;
  }
}

class ChartWrapper extends EventTarget {
  constructor({ container }) {
    super();
    Object.assign(this, { container, chart: new Chart() });
  }
  getChart = () => this.chart;
  setChartType() {}
  setDataTable = (data) => (this.data = data);
  setOptions = (options) => (this.options = options);
  draw() {
    const table = document.createElement("table");
    for (const values of [this.data.header, ...this.data.rows]) {
      const row = table.insertRow();
      for (const value of values) row.insertCell()[this.options.allowHtml ? "innerHTML" : "textContent"] = value.f ?? value;
    }
    this.container.replaceChildren(table);
    this.dispatchEvent(new Event("ready"));
  }
}

window.google = {
  charts: { load: async () => {} },
  visualization: {
    DataTable,
    DataView: ChartDataView,
    ChartWrapper,
    ColumnChart: Chart,
    arrayToDataTable: (rows) => new DataTable(rows),
    events: {
      addListener: (target, name, listener) => target.addEventListener(name, listener),
      addOneTimeListener: (target, name, listener) => target.addEventListener(name, listener, { once: true }),
    },
  },
};
