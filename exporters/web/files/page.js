// Connects the page's controls to the network and the views.
// It runs before the body is parsed, so its listeners see files picked while the model loads.

const FIT_DESCRIPTIONS = { exact: "of exactly", crop: "cropped to", resize: "resized to" };

const getElement = (id) => document.getElementById(id);
const formatSize = ([height, width]) => `${width} × ${height} pixels`;

function setStatus(message, state = "") {
  Object.assign(getElement("status"), { textContent: message, className: state });
}

/** Resolves to whether the model loaded. */
async function initializePage() {
  // DOMContentLoaded follows the deferred scripts, which hold the runtime and the model.
  await new Promise((resolve) => addEventListener("DOMContentLoaded", resolve));
  try {
    await modelReady;
    showModelSummary();
    setStatus("The model is ready.");
    return true;
  } catch (error) {
    setStatus(`The model did not load: ${error.message}. Reload the page to try again.`, "failed");
    return false;
  }
}

function showModelSummary() {
  const { fit, shape } = MODEL.input;
  const taskDescriptions = {
    classification: `Assigns one of ${MODEL.classes.length} classes to`,
    segmentation: `Assigns one of ${MODEL.classes.length} classes to each position of`,
    regression: `Estimates ${MODEL.targets?.join(", ")} from`,
    anomaly: "Finds defects in",
  };
  document.title = getElement("name").textContent = MODEL.name;
  getElement("summary").textContent = [
    taskDescriptions[MODEL.answer?.task] ?? "Computes features of",
    MODEL.input.channels === 1 ? "grey images" : "colour images",
    fit ? `${FIT_DESCRIPTIONS[fit]} ${formatSize(shape)}.` : `of ${formatSizeRange()}.`,
  ].join(" ");
}

function formatSizeRange() {
  const { min_shape, max_pixel_count } = MODEL.input;
  return `${formatSize(min_shape)} up to ${max_pixel_count.toLocaleString("en")} pixels in all`;
}

const pageReady = initializePage();
// Files are shown one at a time, so that a slow file cannot replace the result of a later one.
let fileQueue = Promise.resolve();

/** `entry` is {file, button, fit}; `button` is the file's item in the history list. */
function enqueueEntry(entry) {
  fileQueue = fileQueue.then(async () => (await pageReady) && showEntry(entry));
}

async function showEntry(entry) {
  const { file, button, fit } = entry;
  setStatus(`Processing ${file.name}…`, "busy");
  for (const id of ["preview", "actions", "results"]) getElement(id).replaceChildren();
  for (const item of getElement("history").children) item.ariaCurrent = item === button || null;
  try {
    const { image, outputs } = await runOnFile(file, { fit });
    const answer = MODEL.answer && renderAnswer({ image, outputs });
    const answerNames = [MODEL.answer?.output, MODEL.answer?.map_output];
    const otherNames = Object.keys(outputs).filter((name) => !answerNames.includes(name));
    getElement("preview").append(renderInput(image));
    if (answer) getElement("results").append(answer.section);
    getElement("results").append(...otherNames.map((name) => renderOutput(name, outputs[name])));
    button.textContent = answer ? `${file.name}: ${answer.summary}` : file.name;
    const conversion = fit ? `, ${FIT_DESCRIPTIONS[fit]} ${formatSize(MODEL.input.shape)}` : "";
    setStatus(`Showing ${file.name}${conversion}.`);
  } catch (error) {
    button.textContent = `${file.name}: no result`;
    if (error.imageSize) showFitChoices(entry, error.imageSize);
    else setStatus(`${file.name}: ${error.message}.`, "failed");
  }
}

/** The visitor chooses, because resizing changes the scale of the textures that the model sees. */
function showFitChoices(entry, imageSize) {
  const { shape } = MODEL.input;
  const validSizes = MODEL.input.fit ? formatSize(shape) : formatSizeRange();
  const canCrop = imageSize.every((length, axis) => length >= shape[axis]);
  setStatus(
    `${entry.file.name} is ${formatSize(imageSize)}, and the model takes ${validSizes}.`,
    "failed",
  );
  const choices = { ...(canCrop && { crop: "Crop the centre" }), resize: "Resize the image" };
  for (const [fit, label] of Object.entries(choices)) {
    const button = createElement("button", "", label);
    button.onclick = () => enqueueEntry(Object.assign(entry, { fit }));
    getElement("actions").append(button);
  }
}

function addFiles(files) {
  for (const file of files) {
    const button = Object.assign(document.createElement("button"), { textContent: file.name });
    const entry = { file, button };
    button.onclick = () => enqueueEntry(entry);
    getElement("history").prepend(button);
    enqueueEntry(entry);
  }
}

document.addEventListener("change", ({ target }) => {
  if (target.id !== "file") return;
  addFiles(target.files);
  target.value = ""; // so that picking the same file again fires another event
});
document.addEventListener("dragover", (event) => event.preventDefault());
document.addEventListener("drop", (event) => {
  event.preventDefault();
  addFiles(event.dataTransfer.files);
});
