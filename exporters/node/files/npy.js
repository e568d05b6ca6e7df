// NumPy's .npy format, version 1.

/** Returns the content of a file that concatenates `tensors`, each a batch of one. */
export function encodeNpy(tensors) {
  const [{ data, dims }] = tensors;
  const shape = [tensors.length, ...dims.slice(1)].join(", ");
  const fields = `{'descr': '<f${data.BYTES_PER_ELEMENT}', 'fortran_order': False, 'shape': (${shape})}`;
  // The 128-byte header has 10 bytes of signature, version and length, then 0x76 bytes of text.
  const header = Buffer.from(`\x93NUMPY\x01\x00\x76\x00${fields.padEnd(0x76 - 1)}\n`, "latin1");
  const rows = tensors.map(({ data }) => Buffer.from(data.buffer, data.byteOffset, data.byteLength));
  return Buffer.concat([header, ...rows]);
}
