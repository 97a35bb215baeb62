import type { Location } from "../run/records";

export function whole(number: number): string {
  return number.toLocaleString("en-US");
}

export function counted(number: number, noun: string, plural = `${noun}s`): string {
  return `${whole(number)} ${number === 1 ? noun : plural}`;
}

/** Four significant digits, with Python's names for what is not a number. */
export function figure(number: number): string {
  if (!Number.isFinite(number)) return String(number).replace("Infinity", "Inf");
  const size = Math.abs(number);
  const plain = size === 0 || (size >= 1e-3 && size < 1e5);
  return plain ? String(Number(number.toPrecision(4))) : number.toExponential(2);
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
