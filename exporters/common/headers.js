// Reads the header fields that scatgraph follows and that browsers and sharp ignore or hide.
// This is a classic script: Node.js imports it, and the web exporter concatenates it into a worker.
globalThis.headers = (() => {
  const TAG = {
    subfileType: 254, bitsPerSample: 258, photometric: 262, description: 270, orientation: 274,
    samplesPerPixel: 277, minSampleValue: 280, maxSampleValue: 281, colorMap: 320, extraSamples: 338,
  };
  const UNSUPPORTED_TAGS = {
    340: "SMinSampleValue", 341: "SMaxSampleValue", 32997: "ImageDepth", 33628: "a MetaMorph stack",
    42112: "GDAL_METADATA", 42113: "GDAL_NODATA", 50706: "DNGVersion",
  };
  const FORMATS = [
    ["JPEG", /^\xff\xd8/, parseJpeg],
    ["PNG", /^\x89PNG/, parsePng],
    ["WebP", /^RIFF.{4}WEBP/s, parseWebp],
    ["GIF", /^GIF8/, parseGif],
    ["BMP", /^BM/, parseBmp],
    ["TIFF", /^(II[*+]\0|MM\0[*+])/, parseTiff],
  ];

  const toText = (bytes) => bytes.reduce((text, byte) => text + String.fromCharCode(byte), "");
  const toView = (bytes) => new DataView(bytes.buffer, bytes.byteOffset, bytes.length);

  /**
   * Resolves to {bitDepth, orientation, parts} for the file content `bytes`, or rejects if a decoder
   * would give other pixels than scatgraph. `parts` concatenate to the file without its EXIF data,
   * so that the decoder does not also apply the orientation.
   */
  async function parseHeader(bytes, formatNames) {
    const signature = toText(bytes.subarray(0, 12));
    const [name, , parse] = FORMATS.find(([, pattern]) => pattern.test(signature)) ?? [];
    if (!formatNames.includes(name)) {
      throw new Error(`its format is not one of ${formatNames.join(", ")}; convert it to PNG`);
    }
    try {
      const { bitDepth = 8, parts = [bytes], exif, xmp = "" } = await parse(bytes);
      const xmpOrientation = /tiff:Orientation(?:="|>)(\d)/.exec(xmp)?.[1] ?? 1;
      return { bitDepth, parts, orientation: readExifOrientation(exif) ?? Number(xmpOrientation) };
    } catch (error) {
      throw error instanceof RangeError ? new Error("the file is truncated or corrupt") : error;
    }
  }

  function readExifOrientation(exif) {
    if (!exif) return undefined;
    const hasPrefix = toText(exif.subarray(0, 4)) === "Exif";
    return readTiffTags(exif.subarray(hasPrefix ? 6 : 0)).get(TAG.orientation)?.()[0];
  }

  /** Maps each tag of the first TIFF directory to a function that reads its integer values. */
  function readTiffTags(bytes) {
    const [view, isLittleEndian] = [toView(bytes), bytes[0] === 0x49];
    const getters = { 1: "getUint8", 2: "getUint16", 4: "getUint32", 8: "getBigUint64" };
    const readInteger = (offset, size) => Number(view[getters[size]](offset, isLittleEndian));
    const [offsetSize, countSize] = readInteger(2, 2) === 43 ? [8, 8] : [4, 2]; // 43 is BigTIFF
    const directoryOffset = readInteger(offsetSize, offsetSize);
    const tags = new Map();
    for (let index = 0; index < readInteger(directoryOffset, countSize); index++) {
      const entry = directoryOffset + countSize + index * (4 + 2 * offsetSize);
      tags.set(readInteger(entry, 2), () => {
        const size = { 3: 2, 4: 4, 9: 4, 8: 2, 16: 8 }[readInteger(entry + 2, 2)] ?? 1;
        const [length, field] = [readInteger(entry + 4, offsetSize), entry + 4 + offsetSize];
        const start = size * length > offsetSize ? readInteger(field, offsetSize) : field;
        return Array.from({ length }, (_, position) => readInteger(start + position * size, size));
      });
    }
    return tags;
  }

  function parseJpeg(bytes) {
    const [view, header] = [toView(bytes), { parts: [bytes.subarray(0, 2)] }];
    let offset = 2;
    while (view.getUint16(offset) !== 0xffda) { // start of scan
      const marker = bytes[offset + 1];
      if (bytes[offset] !== 0xff || marker === 0xff) { // padding between segments
        offset++;
        continue;
      }
      const segment = bytes.subarray(offset, (offset += 2 + view.getUint16(offset + 2)));
      const payload = segment.subarray(4);
      if (marker !== 0xe1) header.parts.push(segment);
      else if (toText(payload.subarray(0, 4)) === "Exif") header.exif ??= payload;
      else if (toText(payload).startsWith("http://ns.adobe.com/xap/")) header.xmp = toText(payload);
      const isFrameHeader = marker >> 4 === 0xc && ![0xc4, 0xc8, 0xcc].includes(marker);
      if (isFrameHeader && (payload[0] !== 8 || payload[5] === 4)) {
        throw new Error("it is a CMYK or high-bit-depth JPEG; convert it to 8-bit RGB");
      }
    }
    header.parts.push(bytes.subarray(offset));
    // Browsers fill in the rows of a truncated file. Reading past the end throws a RangeError.
    while (view.getUint16(offset) !== 0xffd9) offset++;
    return header;
  }

  async function parsePng(bytes) {
    const [view, header] = [toView(bytes), { bitDepth: bytes[24], parts: [bytes.subarray(0, 8)] }];
    for (let offset = 8, type; type !== "IEND"; ) {
      const chunk = bytes.subarray(offset, (offset += 12 + view.getUint32(offset)));
      const payload = chunk.subarray(8, -4);
      type = toText(chunk.subarray(4, 8));
      if (type === "acTL") requireSinglePage(toView(payload).getUint32(0));
      if (type === "eXIf") header.exif = payload;
      else header.parts.push(chunk);
      if (!["tEXt", "zTXt", "iTXt"].includes(type)) continue;
      const keyword = toText(payload.subarray(0, payload.indexOf(0)));
      if (keyword === "XML:com.adobe.xmp") header.xmp = await readPngText(type, payload);
      if (keyword === "Raw profile type exif") { // ImageMagick: three lines, then hexadecimal
        const lines = (await readPngText(type, payload)).split("\n").slice(3);
        header.exif ??= Uint8Array.fromHex(lines.join(""));
      }
    }
    return header;
  }

  async function readPngText(type, payload) {
    let start = payload.indexOf(0) + 1;
    const isCompressed = type === "zTXt" || (type === "iTXt" && payload[start] === 1);
    if (type === "zTXt") start++;
    if (type === "iTXt") start = payload.indexOf(0, payload.indexOf(0, start + 2) + 1) + 1;
    const stream = new Blob([payload.subarray(start)]).stream();
    const text = isCompressed ? stream.pipeThrough(new DecompressionStream("deflate")) : stream;
    return new Response(text).text();
  }

  function parseWebp(bytes) {
    const [view, header] = [toView(bytes), { parts: [Uint8Array.from(bytes)] }];
    let frameCount = 0;
    for (let offset = 12; offset < view.getUint32(4, true); ) {
      const [start, length] = [offset + 8, view.getUint32(offset + 4, true)];
      const type = toText(bytes.subarray(offset, offset + 4));
      if (type === "ANMF") frameCount++;
      if (type === "XMP ") header.xmp = toText(bytes.subarray(start, start + length));
      if (type === "EXIF") {
        header.exif = bytes.subarray(start, start + length);
        header.parts[0].fill(0, start, start + length); // zeroed, so that the RIFF size stays valid
      }
      offset = start + length + (length % 2);
    }
    requireSinglePage(frameCount);
    return header;
  }

  function parseGif(bytes) {
    const view = toView(bytes);
    const getPaletteSize = (flags) => (flags & 0x80 ? 6 << (flags & 7) : 0);
    let [offset, frameCount, coversCanvas] = [13 + getPaletteSize(bytes[10]), 0, true];
    while (view.getUint8(offset) !== 0x3b) { // trailer
      if (bytes[offset] === 0x2c) { // image descriptor
        frameCount++;
        coversCanvas &&= view.getUint32(offset + 5) === view.getUint32(6);
        offset += 9 + getPaletteSize(bytes[offset + 9]);
      }
      for (offset += 2; view.getUint8(offset) > 0; ) offset += bytes[offset] + 1;
      offset++;
    }
    requireSinglePage(frameCount);
    if (!coversCanvas) throw new Error("its frame does not cover its canvas; convert it to PNG");
    return {};
  }

  /** Decoders disagree on the scaling of 16-bit pixels and on the alpha of 32-bit pixels. */
  function parseBmp(bytes) {
    const bitCount = toView(bytes).getUint16(bytes[14] === 12 ? 24 : 28, true);
    if ([16, 32].includes(bitCount)) {
      throw new Error(`it is a BMP with ${bitCount} bits per pixel; convert it to PNG`);
    }
    return {};
  }

  function parseTiff(bytes) {
    const tags = readTiffTags(bytes);
    const readTag = (name, fallback) => tags.get(TAG[name])?.() ?? [fallback];
    const [[bitDepth], [photometric]] = [readTag("bitsPerSample", 1), readTag("photometric", 1)];
    const [description, whiteLevel] = [toText(readTag("description", 0)), 2 ** bitDepth - 1];
    const significantBits = Number(/SignificantBits="(\d+)"/.exec(description)?.[1] ?? bitDepth);
    const extraSampleCount = readTag("samplesPerPixel", 1)[0] - (photometric < 2 ? 1 : 3);
    const hasStraightAlpha = extraSampleCount === 1 && readTag("extraSamples")[0] === 2;
    const isPaletteMultipleOf = (step) => readTag("colorMap", 0).every((value) => value % step === 0);
    requireSinglePage(Number(/^images=(\d+)/m.exec(description)?.[1] ?? 1)); // ImageJ
    const [declaration] = [
      ...Object.entries(UNSUPPORTED_TAGS).map(([code, name]) => [name, tags.has(Number(code))]),
      [`BitsPerSample ${bitDepth}`, ![1, 8, 16].includes(bitDepth)],
      [`PhotometricInterpretation ${photometric}`, ![0, 1, 2, 3, 6].includes(photometric)],
      ["MinSampleValue", readTag("minSampleValue", 0).some((value) => value !== 0)],
      ["MaxSampleValue", readTag("maxSampleValue", whiteLevel).some((max) => max !== whiteLevel)],
      [`SignificantBits ${significantBits}`, significantBits !== bitDepth],
      ["ExtraSamples other than straight alpha", extraSampleCount > 0 && !hasStraightAlpha],
      ["a palette of 16-bit colours", ![256, 257].some(isPaletteMultipleOf)],
      ["a preview as its first page", readTag("subfileType", 0)[0] & 1],
      ["a stack in one page", /"truncated": true/.test(description)],
    ].find(([, isDeclared]) => isDeclared) ?? [];
    if (declaration) {
      throw new Error(`it declares ${declaration}, which this bundle cannot read; use scatgraph`);
    }
    return { bitDepth, exif: bytes };
  }

  function requireSinglePage(pageCount) {
    if (pageCount > 1) throw new Error(`it has ${pageCount} pages; save each as a separate file`);
  }

  return { parseHeader, requireSinglePage };
})();
