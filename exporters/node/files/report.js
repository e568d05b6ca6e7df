// Formats the answer for one image as the cells of a line of text.
import "./answers.js";

const { UNKNOWN, formatPercentage, splitChannels, selectClasses } = answers;
const formatNumber = (value, digitCount) => String(Number(value.toPrecision(digitCount)));

// Each function returns the cells that `scatgraph predict` prints, and the cells of --details.
const FORMATTERS = {
  classification(tensor, { classes, answer }, minProbability) {
    const [names, channels] = [[...classes, UNKNOWN], splitChannels(tensor)];
    const values = answer.is_calibrated
      ? [...tensor.data, ...answers.computeUnknown(channels)].map(formatPercentage)
      : [...tensor.data].map((score) => formatNumber(score, 4));
    const [classIndex] = selectClasses(channels, minProbability);
    return [[names[classIndex]], values.map((value, index) => `${names[index]} ${value}`)];
  },

  segmentation(tensor, { classes }, minProbability) {
    const names = minProbability === undefined ? classes : [...classes, UNKNOWN];
    const classIndices = selectClasses(splitChannels(tensor), minProbability);
    const fractions = answers.computeFractions(classIndices, names.length);
    return [names.map((name, index) => `${name} ${formatPercentage(fractions[index])}`), []];
  },

  regression(tensor, { targets }) {
    return [answers.computeTargets(tensor).map((value) => formatNumber(value, 7)), targets];
  },

  anomaly(tensor, { threshold }) {
    const { label, score } = answers.judgeAnomaly(tensor, threshold);
    return [[label, formatNumber(score, 4)], [`threshold ${formatNumber(threshold, 4)}`]];
  },
};

/** Returns the cells for `outputs`. `model` is the metadata, whose `answer` is not null. */
export function formatAnswer(outputs, model, { minProbability, hasDetails }) {
  const { task, output } = model.answer;
  const [cells, details] = FORMATTERS[task](outputs[output], model, minProbability);
  return hasDetails ? [...cells, ...details] : cells;
}
