import words from "./opcodes.json";

/** Each key lists the opcodes, of CPython 3.10 to 3.15, that its sentence describes. */
const SENTENCES = new Map(
  Object.entries(words).flatMap(([names, sentence]) =>
    names.split(" ").map((name) => [name, sentence] as const),
  ),
);

/** What an opcode does, for someone who has never read bytecode. */
export function explain(opname: string): string {
  return SENTENCES.get(opname) ?? "This version of sot_notebook has no description of it.";
}
