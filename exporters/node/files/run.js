// Prints each image's answer, or with -o writes the model's outputs.
import { hash } from "node:crypto";
import { appendFile, mkdir, readFile, stat, writeFile } from "node:fs/promises";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { model, runOnFile } from "./network.js";
import { encodeNpy } from "./npy.js";
import { formatAnswer } from "./report.js";

const USAGE = "usage: node run.js IMAGE... [--details] [--min-probability P] [-o DIRECTORY]";
// The SHA-256 of each file that a bundle wrote to the directory. No other file is replaced.
const CHECKSUM_FILE_NAME = ".scatgraph-checksums";

async function main() {
  const options = {
    output: { type: "string", short: "o" },
    details: { type: "boolean" },
    "min-probability": { type: "string" },
    help: { type: "boolean", short: "h" },
  };
  const { values, positionals: paths } = parseArgs({ options, allowPositionals: true });
  if (values.help) return console.log(USAGE);
  if (paths.length === 0) throw new Error(USAGE);
  const minProbability = parseMinProbability(values["min-probability"]);
  if (!values.output) return printAnswers(paths, { minProbability, hasDetails: values.details });
  if (values.details || minProbability !== undefined) {
    throw new Error("-o writes the outputs unchanged; omit --details and --min-probability");
  }
  await writeOutputs(paths, values.output);
}

function parseMinProbability(text) {
  if (text === undefined) return undefined;
  if (!model.answer?.is_calibrated) {
    throw new Error("--min-probability needs a model with a `calibrate` layer");
  }
  const probability = text.trim() ? Number(text) : NaN;
  if (probability >= 0 && probability <= 1) return probability;
  throw new Error(`--min-probability is from 0 to 1, not ${text}`);
}

async function* runOnFiles(paths) {
  for (const path of paths) {
    if ((await stat(path)).isDirectory()) throw new Error(`${path} is a directory; pass its files`);
    const outputs = await runOnFile(path).catch((error) => {
      throw new Error(`${path}: ${error.message}`);
    });
    yield [path, outputs];
  }
}

async function printAnswers(paths, options) {
  if (!model.answer) throw new Error("the model outputs only features; add -o DIRECTORY");
  for await (const [path, outputs] of runOnFiles(paths)) {
    console.log([path, ...formatAnswer(outputs, model, options)].join("\t"));
  }
}

async function writeOutputs(paths, outputDirectory) {
  const checksumPath = join(outputDirectory, CHECKSUM_FILE_NAME);
  const fileNames = new Map(model.outputs.map((name) => [name, `${name.replace(/[/\\]/g, ".")}.npy`]));
  const formatChecksum = (content, fileName) => `${hash("sha256", content)}  ${fileName}\n`;
  const checksums = existsSync(checksumPath) ? await readFile(checksumPath, "utf8") : "";
  for (const fileName of fileNames.values()) {
    const path = join(outputDirectory, fileName);
    if (existsSync(path) && !checksums.includes(formatChecksum(await readFile(path), fileName))) {
      throw new Error(`${path} exists, and this program did not write it; move it or change -o`);
    }
  }
  const rows = await Array.fromAsync(runOnFiles(paths), ([, outputs]) => outputs);
  for (const [index, outputs] of rows.entries()) {
    if (model.outputs.some((name) => String(outputs[name].dims) !== String(rows[0][name].dims))) {
      throw new Error(`${paths[index]} gives maps of another size than ${paths[0]}; run each size separately`);
    }
  }
  await mkdir(outputDirectory, { recursive: true });
  for (const [name, fileName] of fileNames) {
    const content = encodeNpy(rows.map((outputs) => outputs[name]));
    await appendFile(checksumPath, formatChecksum(content, fileName));
    await writeFile(join(outputDirectory, fileName), content);
    console.error(`wrote ${join(outputDirectory, fileName)}`);
  }
}

await main().catch((error) => {
  console.error(`error: ${error.message.split("\n")[0]}`);
  process.exitCode = 2;
});
