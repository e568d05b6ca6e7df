// Parses and applies the text of a filter box, such as "order=1 j1=2".

/** Normalizes case, and the spelling of numbers: "45.0°" equals "45". */
function normalizeValue(value) {
  const text = String(value).toLowerCase().replace(/°$/, "");
  return text !== "" && Number.isFinite(Number(text)) ? formatNumber(Number(text)) : text;
}

/**
 * Returns a predicate on list items {label, fields}. Spaces, commas and semicolons separate terms.
 * `key=value` must equal a field, and several values for one key ("j1=0,1") match any of them.
 * Any other term must occur in the label.
 */
function parseFilter(text) {
  const terms = text.toLowerCase().replace(/\s*=+\s*/g, "=").match(/[^\s,;]+/g) ?? [];
  const [valuesByKey, words] = [new Map(), []];
  let previousKey;
  for (const term of terms) {
    const [, key, value] = /^(.+)=(.+)$/.exec(term) ?? [, previousKey, term];
    const isCondition = key !== undefined && (value !== term || /^-?\.?\d/.test(term));
    if (isCondition) valuesByKey.set(key, [...(valuesByKey.get(key) ?? []), normalizeValue(value)]);
    else words.push(term);
    previousKey = isCondition ? key : undefined;
  }
  return ({ label, fields }) =>
    words.every((word) => label.toLowerCase().includes(word)) &&
    [...valuesByKey].every(([key, values]) => values.includes(normalizeValue(fields[key])));
}
