// Decodes an image file to the samples that scatgraph reads, or throws.
import { readFile } from "node:fs/promises";
import sharp from "sharp";
import "./headers.js";

const FORMAT_NAMES = ["JPEG", "PNG", "WebP", "GIF", "TIFF"];

/** `file` is a path or a buffer. Resolves to its samples as stored, without colour management. */
export async function decodeImage(file) {
  const bytes = typeof file === "string" ? await readFile(file) : new Uint8Array(file);
  const { orientation } = await headers.parseHeader(bytes, FORMAT_NAMES);
  const image = sharp(bytes, { ignoreIcc: true });
  const { depth, pages } = await image.metadata();
  headers.requireSinglePage(pages);
  if (!["uchar", "ushort"].includes(depth)) {
    throw new Error(`its sample type is ${depth}; only unsigned integers can be read`);
  }
  const is16Bit = depth === "ushort";
  const { data, info } = await image
    .toColourspace(is16Bit ? "rgb16" : "srgb")
    .raw({ depth })
    .toBuffer({ resolveWithObject: true });
  const samples = is16Bit ? new Uint16Array(data.buffer, data.byteOffset, data.length / 2) : data;
  const { height, width, channels } = info;
  return { data: samples, height, width, channels, orientation };
}
