import { classHighlighter, highlightCode } from "@lezer/highlight";
import { parser } from "@lezer/python";

export interface Token {
  readonly text: string;
  readonly style: string;
  /** Its first column, in code points, as Python counts. */
  readonly start: number;
}

/** Python source as tokens, line by line. Fragments and invalid code are fine. */
export function highlight(source: string): Token[][] {
  let line: Token[] = [];
  let start = 0;
  const lines = [line];
  highlightCode(
    source,
    parser.parse(source),
    classHighlighter,
    (text, style) => {
      line.push({ text, style, start });
      start += [...text].length;
    },
    () => {
      line = [];
      start = 0;
      lines.push(line);
    },
  );
  return lines;
}

export function isPython(text: string): boolean {
  const cursor = parser.parse(text).cursor();
  while (cursor.next()) if (cursor.type.isError) return false;
  return true;
}

/** The part of a line that lies between two columns. */
export function slice(line: readonly Token[], from: number, to = Infinity): Token[] {
  return line.flatMap((token) => {
    const [first, last] = [Math.max(from - token.start, 0), Math.max(to - token.start, 0)];
    const text = [...token.text].slice(first, last).join("");
    return text ? [{ ...token, text }] : [];
  });
}
