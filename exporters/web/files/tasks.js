// Renders the answer of a model's task: a class, target values, a verdict or a class map.

const CLASS_COLOURS = [
  [31, 119, 180], [255, 127, 14], [44, 160, 44], [214, 39, 40], [148, 103, 189],
  [140, 86, 75], [227, 119, 194], [188, 189, 34], [23, 190, 207],
];
const UNKNOWN_COLOUR = [127, 127, 127];
// In multiples of the threshold: where an anomaly's colour starts to fade in, and where it is red.
const [FADE_START, SATURATION] = [0.9, 2];
const OVERLAY_ALPHA = 115;

// The opacity of the map over the image, which persists from one image to the next.
let overlayOpacity = 1;

const clampFraction = (value) => Math.min(Math.max(value, 0), 1);

// Each function returns {summary, elements}. The summary is the answer in a few words.
const TASK_VIEWS = {
  classification(tensor) {
    const { is_calibrated, output } = MODEL.answer;
    const { names, channels } = listClassChannels(tensor);
    const items = channels
      .map(([value], index) => ({ label: names[index], value, fields: { label: index } }))
      .sort((a, b) => b.value - a.value);
    const range = computeRange(tensor.data);
    const renderItem = ({ label, value }) =>
      is_calibrated ? renderPercentage(label, value) : renderBar(label, value, range);
    const note = is_calibrated
      ? `Probabilities. “${answers.UNKNOWN}” is the probability of none of the model's classes.`
      : "A larger score is better. Scores are not probabilities.";
    const elements = [createElement("p", "note", note), renderList(output, "rows", items, renderItem)];
    return { summary: items[0].label, elements };
  },

  segmentation(tensor, image) {
    const { names, channels } = listClassChannels(tensor);
    const classIndices = answers.selectClasses(channels);
    const colours = [...MODEL.classes.map((_, index) => getClassColour(index)), UNKNOWN_COLOUR];
    const getColour = (position) => [...colours[classIndices[position]], OVERLAY_ALPHA];
    const regions = answers
      .computeFractions(classIndices, names.length)
      .map((fraction, index) => ({ label: names[index], colour: colours[index], fraction }))
      .filter(({ fraction }) => fraction > 0)
      .sort((a, b) => b.fraction - a.fraction);
    const rows = regions.map(({ label, colour, fraction }) => {
      const row = renderPercentage(label, fraction);
      row.classList.add("legend");
      row.style.setProperty("--accent", `rgb(${colour})`);
      return row;
    });
    return {
      summary: `${regions[0].label} ${answers.formatPercentage(regions[0].fraction)}`,
      elements: [
        createElement("p", "note", "The best class at each position, and the area that it covers."),
        ...rows,
        renderOverlay(image, renderCanvas(...tensor.dims.slice(2), getColour)),
      ],
    };
  },

  regression(tensor) {
    const values = answers.computeTargets(tensor).map(formatNumber);
    const rows = MODEL.targets.map((name, index) => renderRow(name, "", values[index]));
    const summary = values.length === 1 ? `${MODEL.targets[0]} ${values[0]}` : `${values.length} targets`;
    if (tensor.dims.length === 2) return { summary, elements: rows };
    const maps = answers
      .splitChannels(tensor)
      .map((map, index) => renderMap(MODEL.targets[index], map, ...tensor.dims.slice(2)));
    const note = createElement("p", "note", "Each value is the mean of its map.");
    return { summary, elements: [note, ...rows, createElement("div", "maps", ...maps)] };
  },

  anomaly(tensor, image, mapTensor) {
    const { threshold } = MODEL;
    const { score, isDefective, label } = answers.judgeAnomaly(tensor, threshold);
    const range = [0, Math.max(score, threshold)];
    const elements = [renderBar("Anomaly score", score, range), renderBar("Threshold", threshold, range)];
    if (mapTensor.dims.length === 4) {
      const note = "The map is yellow at the threshold and red at twice that. Good regions stay clear.";
      elements.push(createElement("p", "note", note), renderOverlay(image, renderAnomalyMap(mapTensor)));
    }
    return { summary: label, elements, isFailure: isDefective };
  },
};

/** Returns {summary, section} for the result of `runOnFile`, if the model has an `answer`. */
function renderAnswer({ image, outputs }) {
  const { task, output, map_output } = MODEL.answer;
  const { summary, elements, isFailure } = TASK_VIEWS[task](outputs[output], image, outputs[map_output]);
  const headline = createElement("p", isFailure ? "answer failed" : "answer", summary);
  return { summary, section: createElement("section", "", headline, ...elements) };
}

/** Returns the name and the scores of each class. Probabilities gain the unknown class. */
function listClassChannels(tensor) {
  const [names, channels] = [MODEL.classes.map(String), answers.splitChannels(tensor)];
  if (!MODEL.answer.is_calibrated) return { names, channels };
  return { names: [...names, answers.UNKNOWN], channels: [...channels, answers.computeUnknown(channels)] };
}

function getClassColour(index) {
  if (MODEL.classes.length <= CLASS_COLOURS.length) return CLASS_COLOURS[index];
  const hue = index / MODEL.classes.length;
  return [0, 1, 2].map((channel) => 128 + 110 * Math.cos(2 * Math.PI * (hue - channel / 3)));
}

function renderPercentage(label, fraction) {
  return renderBar(label, fraction, [0, 1], answers.formatPercentage(fraction));
}

/** The colour scale does not depend on the image, so a good image stays uncoloured. */
function renderAnomalyMap(tensor) {
  const channels = answers.splitChannels(tensor);
  return renderCanvas(...tensor.dims.slice(2), (position) => {
    const ratio = Math.max(...channels.map((values) => values[position])) / MODEL.threshold;
    const redness = clampFraction((ratio - 1) / (SATURATION - 1));
    const opacity = clampFraction((ratio - FADE_START) / (1 - FADE_START));
    return [255, 255 * (1 - redness), 0, OVERLAY_ALPHA * opacity];
  });
}

/** Stretches `mapCanvas` over the input tensor `image`, above a slider for its opacity. */
function renderOverlay(image, mapCanvas) {
  const [height, width] = image.dims.slice(2);
  const layers = createElement("div", "layers", renderInput(image), mapCanvas);
  const slider = Object.assign(createElement("input", ""), { type: "range", max: 1, step: 0.05 });
  slider.value = mapCanvas.style.opacity = overlayOpacity;
  slider.oninput = () => (mapCanvas.style.opacity = overlayOpacity = slider.value);
  const figure = createElement("figure", "overlay", layers, createElement("label", "note", "Map", slider));
  figure.style.setProperty("--aspect-ratio", width / height);
  return figure;
}
