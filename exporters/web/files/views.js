// Renders tensors as DOM elements. Strings are inserted as text nodes, never as markup.

const PAGE_SIZE = 96;
const MAX_UNFILTERED_COUNT = 12;
// RGB control points, from a map's minimum to its maximum.
const COLORMAP = [[16, 20, 48], [38, 86, 150], [46, 170, 160], [250, 230, 120]];

// The filter text of each output, which persists from one image to the next.
const filterTextByOutput = new Map();

function createElement(tagName, className, ...children) {
  const element = Object.assign(document.createElement(tagName), { className });
  element.append(...children);
  return element;
}

const formatNumber = (value) => String(Number(value.toPrecision(4)));

function computeRange(values) {
  return [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];
}

/** `getColour` maps a pixel index to RGB or RGBA levels. */
function renderCanvas(height, width, getColour) {
  const canvas = Object.assign(createElement("canvas", ""), { height, width });
  const imageData = new ImageData(width, height);
  for (let index = 0; index < height * width; index++) {
    imageData.data[4 * index + 3] = 255;
    imageData.data.set(getColour(index), 4 * index);
  }
  canvas.getContext("2d").putImageData(imageData, 0, 0);
  return canvas;
}

function renderInput({ data, dims: [, channelCount, height, width] }) {
  const [black, white] = MODEL.input.range;
  const getLevel = (channel, index) =>
    (255 * (data[(channel % channelCount) * height * width + index] - black)) / (white - black);
  return renderCanvas(height, width, (index) => [0, 1, 2].map((channel) => getLevel(channel, index)));
}

function renderOutput(name, { data, dims }) {
  const paths = Array.isArray(MODEL.paths) ? MODEL.paths : MODEL.paths[name];
  const shape = createElement("small", "", dims.slice(1).join(" × "));
  const section = createElement("section", "", createElement("h2", "", name, shape));
  const items = paths.map((path, index) => ({ index, label: formatPath(path), fields: path }));
  if (dims.length === 2) {
    const range = computeRange(data);
    const renderItem = ({ label, index }) => renderBar(label, data[index], range);
    section.append(renderList(name, "rows", items, renderItem));
  } else {
    const [height, width] = dims.slice(2);
    const renderItem = ({ label, index }) => {
      const values = data.subarray(index * height * width, (index + 1) * height * width);
      return renderMap(label, values, height, width);
    };
    section.append(
      createElement("p", "note", "Each map is coloured from its own minimum to its maximum."),
      renderList(name, "maps", items, renderItem),
    );
  }
  return section;
}

/** Omits orientation indices (`theta`), which duplicate the angles. */
function formatPath(path) {
  return Object.entries(path)
    .filter(([key, value]) => value !== null && !key.startsWith("theta"))
    .filter(([key, value]) => key !== "channel" || value > 0 || MODEL.input.channels > 1)
    .map(([key, value]) => {
      if (typeof value === "string") return value;
      if (key === "label") return String((MODEL.targets ?? MODEL.classes)[value]);
      return /angle\d/.test(key) ? `${key}=${formatNumber(value)}°` : `${key}=${value}`;
    })
    .join(" ");
}

/** Renders `items` with a filter box, PAGE_SIZE at a time: an output can have thousands. */
function renderList(outputName, className, items, renderItem) {
  const example = items.at(-1).label.split(" ").slice(-2).join(" ");
  const filterInput = Object.assign(createElement("input", ""), {
    type: "search",
    value: filterTextByOutput.get(outputName) ?? "",
    placeholder: `Filter by label, such as ${example}`,
    ariaLabel: "Filter by label",
  });
  const matchCount = Object.assign(createElement("p", "note match-count"), { role: "status" });
  filterInput.hidden = matchCount.hidden = items.length <= MAX_UNFILTERED_COUNT;
  const [list, moreButton] = [createElement("div", className), createElement("button", "")];
  let remainingItems;

  function appendPage() {
    list.append(...remainingItems.splice(0, PAGE_SIZE).map(renderItem));
    moreButton.textContent = `Show more (${remainingItems.length} left)`;
    moreButton.hidden = remainingItems.length === 0;
  }

  function applyFilter() {
    filterTextByOutput.set(outputName, filterInput.value);
    remainingItems = items.filter(parseFilter(filterInput.value));
    const advice = remainingItems.length ? "" : ` Try a filter such as ${example}.`;
    matchCount.textContent = `${remainingItems.length} of ${items.length} match.${advice}`;
    list.replaceChildren();
    appendPage();
  }

  moreButton.onclick = appendPage;
  filterInput.oninput = applyFilter;
  applyFilter();
  return createElement("div", "", filterInput, matchCount, list, moreButton);
}

function renderBar(label, value, [min, max], text = formatNumber(value)) {
  const bar = createElement("span", "bar");
  bar.style.width = `${(100 * (value - min)) / (max - min || 1)}%`;
  return renderRow(label, bar, text);
}

function renderRow(label, bar, text) {
  return createElement(
    "div",
    "row",
    createElement("span", "label", label),
    createElement("span", "", bar),
    createElement("span", "value", text),
  );
}

function renderMap(label, values, height, width) {
  const [min, max] = computeRange(values);
  const getColour = (index) => interpolateColormap((values[index] - min) / (max - min || 1));
  return createElement(
    "figure",
    "",
    renderCanvas(height, width, getColour),
    createElement("figcaption", "label", label),
    createElement("small", "", `${formatNumber(min)} to ${formatNumber(max)}`),
  );
}

function interpolateColormap(fraction) {
  const position = (fraction || 0) * (COLORMAP.length - 1);
  const [lower, upper] = [COLORMAP[Math.floor(position)], COLORMAP[Math.ceil(position)]];
  return lower.map((level, channel) => level + (position % 1) * (upper[channel] - level));
}
