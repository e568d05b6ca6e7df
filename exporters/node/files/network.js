// Runs the model on an image file with onnxruntime-node.
import { readFile } from "node:fs/promises";
import { decodeImage } from "./decoder.js";
import "./samples.js";

// onnxruntime reads this variable on import, and sends telemetry unless it is set.
process.env.ORT_DISABLE_TELEMETRY ??= "1";
const ort = await import("onnxruntime-node");

const readBundleFile = (name) => readFile(new URL(name, import.meta.url));
export const model = JSON.parse(await readBundleFile("model.json"));
const openSession = async (name) => ort.InferenceSession.create(await readBundleFile(name));
const session = await openSession("model.onnx");
// A prologue scales the samples of its type, converts their colour, and crops or resizes them.
const prologues = {
  uint8: await openSession("prologue.uint8.onnx"),
  uint16: await openSession("prologue.uint16.onnx"),
};

/** `file` is a path or a buffer. Resolves to the output tensors by name, each a batch of one. */
export async function runOnFile(file) {
  const batch = new ort.Tensor(...samples.createBatch(await decodeImage(file), model.input));
  const [image] = Object.values(await prologues[batch.type].run({ image: batch }));
  return session.run({ image });
}
