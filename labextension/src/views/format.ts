import type { Location } from "../run/records";

export function whole(number: number): string {
  return number.toLocaleString("en-US");
}

export function counted(number: number, noun: string, plural = `${noun}s`): string {
  return `${whole(number)} ${number === 1 ? noun : plural}`;
}

/** `a, b and c` */
export function listed(items: readonly string[], conjunction = "and"): string {
  return [items.slice(0, -1).join(", "), ...items.slice(-1)]
    .filter(Boolean)
    .join(` ${conjunction} `);
}

/** As Python's `.4g` writes it, so that a table agrees with the verdict above it. */
export function figure(number: number): string {
  if (!Number.isFinite(number)) return String(number).replace("Infinity", "Inf");
  const rounded = Number(number.toPrecision(4));
  const size = Math.abs(rounded);
  if (size === 0 || (size >= 1e-4 && size < 1e4)) return String(rounded);
  return rounded.toExponential().replace(/e([+-])(\d)$/, "e$10$2");
}

export function duration(seconds: number): string {
  return seconds < 1 ? `${Number((seconds * 1000).toPrecision(2))} ms` : `${seconds.toFixed(1)} s`;
}

/** A relative difference, as the verdicts write it: `41%`, `0.52%` or `2e-7`. */
export function share(value: number): string {
  if (value >= 0.0995) return `${Math.round(value * 100)}%`;
  if (value >= 0.001) return `${Number((value * 100).toPrecision(2))}%`;
  return value ? value.toExponential(0) : "0";
}

/** The cell or file, as the user knows it. */
export function sourceName({ cell, filename }: Location): string {
  return cell === null ? filename : `In [${cell}]`;
}

export function placeName(location: Location): string {
  return `${sourceName(location)} line ${location.lineno}`;
}

export function tensorType(tensor: { dtype: string; shape: readonly number[] }): string {
  return `${tensor.dtype}[${tensor.shape.join(", ")}]`;
}

export function classes(...names: (string | false | null | undefined)[]): string {
  return names.filter(Boolean).join(" ");
}
