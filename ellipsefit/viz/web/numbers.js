// Number formatting, axis ticks and small numeric utilities.

export const Z_95 = 1.96;
export const formatFixed = (value, decimals) => (value == null ? "" : value.toFixed(decimals));
export const formatSignificant = (value, digits = 5) => String(+value.toPrecision(digits));
export const formatCount = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
export const computeSum = (values) => values.reduce((sum, value) => sum + value, 0);
export const computeExtent = (values) =>
  values.reduce(([low, high], value) => [Math.min(low, value), Math.max(high, value)], [Infinity, -Infinity]);

/** Return the item with the lowest `getCost(item)`, or undefined if no cost is finite. */
export function findMinimum(items, getCost) {
  let [best, minCost] = [undefined, Infinity];
  for (const item of items) {
    const cost = getCost(item);
    if (cost < minCost) [best, minCost] = [item, cost];
  }
  return best;
}

/** Count the decimals needed to show the first significant digit of a positive `value`. */
export const countDecimals = (value) => clamp(-Math.floor(Math.log10(value) + 1e-9), 0, 20);

/** Format "value ± halfWidth", rounded to the half-width's first significant digit (its second, if the first is 1 or 2). */
export function formatInterval(value, halfWidth) {
  if (!(halfWidth > 0)) return formatFixed(value, value ? countDecimals(Math.abs(value) / 1000) : 0);
  const decimals = countDecimals(halfWidth / 3);
  return `${(+value.toFixed(decimals) + 0).toFixed(decimals)} ± ${halfWidth.toFixed(decimals)}`;
}

/** Round a positive `value` up to 1, 2 or 5 times a power of ten. */
export function roundUpToStep(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= value * 0.999);
}

/** Compute at most about `count` ticks in [low, high], at least `minStep` apart, as [value, label] pairs. */
export function computeTicks(low, high, count, minStep = 0) {
  const step = roundUpToStep(Math.max((high - low) / count, minStep));
  const first = Math.ceil(low / step - 1e-9);
  const values = Array.from({ length: Math.floor(high / step + 1e-9) - first + 1 }, (_, index) => (first + index) * step);
  return values.map((value) => [value, value.toFixed(countDecimals(step))]);
}

/** Compute the ticks of a logarithmic axis over [low, high], as [value, label] pairs. */
export function computeLogTicks(low, high) {
  const factors = high / low > 100 ? [1] : [1, 2, 5];
  const powers = Array.from({ length: Math.ceil(Math.log10(high / low)) + 1 }, (_, index) => 10 ** (Math.floor(Math.log10(low)) + index));
  const values = powers.flatMap((power) => factors.map((factor) => +(factor * power).toPrecision(1)));
  return values.filter((value) => value >= low && value <= high).map((value) => [value, String(value)]);
}
