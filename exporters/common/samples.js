// Checks a decoded image against a model's input, and orients its samples for the prologue graph.
// This is a classic script: Node.js imports it, and the web exporter concatenates it into a worker.
globalThis.samples = (() => {
  const MAX_OUTLIER_FRACTION = 0.05;

  /**
   * `image` is {data, height, width, channels, orientation}: interleaved unsigned RGB or RGBA
   * samples in stored order, and the EXIF orientation. `input` is the `scatgraph.input` metadata.
   * Returns the arguments of onnxruntime's Tensor constructor, for a batch (1, H, W, C).
   */
  function createBatch(image, input) {
    const { data, height, width, channels } = applyOrientation(image);
    checkSize([height, width], input);
    if (input.pixel_scale) checkBitDepth(image, input.pixel_scale);
    return [`uint${8 * data.BYTES_PER_ELEMENT}`, data, [1, height, width, channels]];
  }

  /** Throws if either the image or the training set, but not both, underfills 16-bit samples. */
  function checkBitDepth({ data, channels }, { significant_bits: trainingBits, dtypes, white_level }) {
    const is16Bit = data.BYTES_PER_ELEMENT === 2;
    const countSamples = (predicate) =>
      data.reduce((count, value, index) => count + (index % channels < 3 && predicate(value)), 0);
    if (trainingBits) {
      const limit = is16Bit ? 2 * 2 ** trainingBits : 0;
      const outlierLimit = MAX_OUTLIER_FRACTION * countSamples((value) => value > 0);
      if (countSamples((value) => value > limit) <= outlierLimit) return;
      throw new Error(
        `it uses the full range of ${is16Bit ? 16 : 8} bits, but the model was fitted on` +
          ` ${trainingBits}-bit data in 16-bit samples`,
      );
    }
    if (!is16Bit || dtypes.includes("uint16") || white_level === 65535) return;
    // Multiples of 257 are the exact 16-bit form of an 8-bit image.
    if (!countSamples((value) => value >= 2 ** 14) && countSamples((value) => value % 257 > 0)) {
      throw new Error(
        "it uses at most 14 of its 16 bits, but the model was fitted on full-range images;" +
          " rescale it to 0..65535",
      );
    }
  }

  function applyOrientation(image) {
    const { orientation, channels } = image;
    const isTransposed = [5, 6, 7, 8].includes(orientation);
    const flipsRows = [3, 4, 7, 8].includes(orientation);
    const flipsColumns = [2, 3, 6, 7].includes(orientation);
    if (!isTransposed && !flipsRows && !flipsColumns) return image;
    const [height, width] = isTransposed ? [image.width, image.height] : [image.height, image.width];
    const data = new (image.data.BYTES_PER_ELEMENT === 2 ? Uint16Array : Uint8Array)(image.data.length);
    for (let row = 0, index = 0; row < height; row++) {
      const y = flipsRows ? height - 1 - row : row;
      for (let column = 0; column < width; column++) {
        const x = flipsColumns ? width - 1 - column : column;
        const start = channels * (isTransposed ? x * image.width + y : y * image.width + x);
        for (let channel = 0; channel < channels; channel++) data[index++] = image.data[start + channel];
      }
    }
    return { data, height, width, channels };
  }

  /** The graphs reject these sizes too, but a runtime's error does not state the image's size. */
  function checkSize(size, { shape, fit, min_shape, max_side, max_pixel_count = Infinity }) {
    const [actual, expected] = [size.join("x"), shape.join("x")];
    const isBelow = (minimum) => size.some((length, axis) => length < minimum[axis]);
    const createSizeError = (message) => Object.assign(new Error(message), { imageSize: size });
    if (Math.max(...size) > max_side) {
      throw new Error(`it is ${actual}, and the limit is ${max_side} pixels a side`);
    }
    if (!fit && isBelow(min_shape)) {
      throw createSizeError(`the network takes images of at least ${min_shape.join("x")}, not ${actual}`);
    }
    if (!fit && size[0] * size[1] > max_pixel_count) {
      throw createSizeError(`${actual} exceeds the memory limit of ${max_pixel_count} pixels`);
    }
    if (fit === "exact" && actual !== expected) {
      throw createSizeError(
        `the network takes images of ${expected}, not ${actual}; export it with --fit crop or resize`,
      );
    }
    if (fit === "crop" && isBelow(shape)) {
      throw createSizeError(
        `${actual} is too small to crop to ${expected}; export it with --fit resize`,
      );
    }
  }

  return { createBatch };
})();
