// Turns a model's outputs for one image into the answer of its task, as `scatgraph predict` does.
// This is a classic script: Node.js imports it, and the web page loads it.
globalThis.answers = (() => {
  const UNKNOWN = "unknown";
  const sumValues = (values) => values.reduce((sum, value) => sum + value, 0);
  const ONE_DECIMAL = { minimumFractionDigits: 1, maximumFractionDigits: 1, roundingMode: "halfEven" };
  const formatPercentage = (fraction) => `${(100 * fraction).toLocaleString("en", ONE_DECIMAL)}%`;

  /** Returns the values of each channel of a tensor that is a batch of one. */
  function splitChannels({ data, dims: [, channelCount] }) {
    const size = data.length / channelCount;
    return Array.from({ length: channelCount }, (_, index) => data.subarray(index * size, (index + 1) * size));
  }

  /** Returns the probability of an unknown class at each position of the calibrated `channels`. */
  function computeUnknown(channels) {
    return channels[0].map((_, position) =>
      Math.max(0, channels.reduce((remainder, values) => remainder - values[position], 1)),
    );
  }

  /**
   * Returns the index of the best of `channels` at each position. Where its score is below
   * `minProbability`, the index is `channels.length`, which stands for an unknown class.
   */
  function selectClasses(channels, minProbability = -Infinity) {
    return Int32Array.from(channels[0], (_, position) => {
      const bestIndex = channels.reduce(
        (best, values, index) => (values[position] > channels[best][position] ? index : best),
        0,
      );
      return channels[bestIndex][position] < minProbability ? channels.length : bestIndex;
    });
  }

  /** Returns the fraction of `classIndices` that equal each index below `classCount`. */
  function computeFractions(classIndices, classCount) {
    const counts = Array(classCount).fill(0);
    for (const index of classIndices) counts[index]++;
    return counts.map((count) => count / classIndices.length);
  }

  /** Returns the value of each target, as a mean over any positions. */
  function computeTargets(tensor) {
    return splitChannels(tensor).map((values) => sumValues(values) / values.length);
  }

  /** Returns {score, isDefective, label}. The score of a map is its maximum. */
  function judgeAnomaly({ data }, threshold) {
    const score = data.reduce((maximum, value) => Math.max(maximum, value));
    const isDefective = score > threshold;
    return { score, isDefective, label: isDefective ? "defective" : "good" };
  }

  return {
    UNKNOWN, formatPercentage, splitChannels, computeUnknown, selectClasses, computeFractions,
    computeTargets, judgeAnomaly,
  };
})();
