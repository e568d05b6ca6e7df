// The worker that loads the model, decodes images and runs inference.
// export.py appends this file to onnxruntime-web, headers.js and samples.js.

const FORMAT_NAMES = ["JPEG", "PNG", "WebP", "GIF", "BMP"];
let session;
// For each `fit`, the graph that scales samples, converts their colour, and crops or resizes them.
const prologueSessions = {};

const HANDLERS = {
  async loadModel({ loader, wasm, onnx, prologues }) {
    const loaderBlob = new Blob([loader], { type: "text/javascript" });
    ort.env.wasm.wasmPaths = { mjs: URL.createObjectURL(loaderBlob) };
    ort.env.wasm.wasmBinary = Uint8Array.fromBase64(wasm);
    ort.env.wasm.numThreads = 1; // threads need cross-origin isolation, which needs HTTP headers
    const openSession = (content) => ort.InferenceSession.create(Uint8Array.fromBase64(content));
    session = await openSession(onnx);
    for (const [fit, content] of prologues) prologueSessions[fit] = await openSession(content);
  },

  async runOnFile({ file, input }) {
    const batch = new ort.Tensor(...samples.createBatch(await decodeImage(file), input));
    const [image] = Object.values(await prologueSessions[input.fit].run({ image: batch }));
    const outputs = Object.entries(await session.run({ image }));
    const serializeTensor = ({ type, data, dims }) => ({ type, data, dims });
    return {
      image: serializeTensor(image),
      outputs: Object.fromEntries(outputs.map(([name, tensor]) => [name, serializeTensor(tensor)])),
    };
  },
};

/** Resolves to the samples of the blob `file` as stored, without colour management. */
async function decodeImage(file) {
  const bytes = new Uint8Array(await file.arrayBuffer());
  const { bitDepth, orientation, parts } = await headers.parseHeader(bytes, FORMAT_NAMES);
  if (bitDepth > 8) {
    throw new Error(`it has ${bitDepth} bits per sample, and browsers decode 8; save it with 8`);
  }
  const options = { colorSpaceConversion: "none", premultiplyAlpha: "none" };
  const bitmap = await createImageBitmap(new Blob(parts), options).catch(() => {
    throw new Error("the file is truncated or corrupt");
  });
  const { width, height } = bitmap;
  // A canvas premultiplies by alpha, which at 8 bits would round the colours.
  const context = new OffscreenCanvas(width, height).getContext("2d", { colorType: "float16" });
  context.drawImage(bitmap, 0, 0);
  bitmap.close();
  const { data } = context.getImageData(0, 0, width, height);
  return { data: new Uint8Array(data.buffer), height, width, channels: 4, orientation };
}

// Requests run one at a time, because a session does not support concurrent runs.
let requestQueue = Promise.resolve();
onmessage = ({ data: { method, parameters }, ports: [replyPort] }) => {
  requestQueue = requestQueue.then(() => HANDLERS[method](parameters)).then(
    (result) => replyPort.postMessage({ result }),
    (error) => {
      const message = String(error.message ?? error);
      replyPort.postMessage({ error: { message, imageSize: error.imageSize } });
    },
  );
};
