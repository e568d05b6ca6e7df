// Runs the model on image files in a worker. It needs runtime.js and model.js, and no DOM.

/** Starts a worker from `source`. Returns a function that calls one of its methods. */
function startWorker(source) {
  const worker = new Worker(URL.createObjectURL(new Blob([source], { type: "text/javascript" })));
  const workerFailure = new Promise((_, reject) => {
    worker.onerror = (event) => reject(new Error(event.message ?? "the worker did not start"));
  });
  return async (method, parameters) => {
    const { port1, port2 } = new MessageChannel();
    const reply = new Promise((resolve) => (port1.onmessage = ({ data }) => resolve(data)));
    worker.postMessage({ method, parameters }, [port2]);
    const { result, error } = await Promise.race([reply, workerFailure]);
    port1.close();
    if (error) throw Object.assign(new Error(error.message), error);
    return result;
  };
}

async function loadModel() {
  if (typeof RUNTIME === "undefined") throw new Error("runtime.js is missing or incomplete");
  if (typeof MODEL === "undefined") throw new Error("model.js is missing or incomplete");
  const callWorker = startWorker(RUNTIME.worker);
  const [{ loader, wasm }, { onnx, prologues }] = [RUNTIME, MODEL];
  await callWorker("loadModel", { loader, wasm, onnx, prologues });
  return callWorker;
}

/** Resolves when the model can run, and rejects if it cannot be loaded. */
const modelReady = loadModel();

/**
 * Runs the model on the blob `file`. `fit` overrides the model's rule for other image sizes.
 * Resolves to `image`, the input tensor, and `outputs`, the tensors by name, as {type, data, dims}.
 * If the size is not accepted, the error's `imageSize` is the image's [height, width].
 */
async function runOnFile(file, { fit } = {}) {
  const callWorker = await modelReady;
  return callWorker("runOnFile", { file, input: { ...MODEL.input, fit: fit ?? MODEL.input.fit } });
}
