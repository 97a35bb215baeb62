/** The stepper's source and bytecode. A click on a row goes to the next step there. */
import type { ComponentChildren } from "preact";
import { useMemo } from "preact/hooks";
import type { Code, Location, Step } from "../../run/records";
import { classes, sourceName } from "../format";
import { Tokens } from "../parts/Code";
import { highlight, type Token } from "../parts/highlight";
import { Empty, Pane } from "../parts/Pane";
import { Rows } from "../parts/Rows";
import { explain } from "./opcodes";

interface Props {
  readonly step: Step;
  readonly goTo: (wanted: (step: Step) => boolean) => void;
}

interface Line {
  readonly lineno: number;
  readonly indent: number;
  readonly tokens: Token[];
}

const highlighted = new WeakMap<Code, Line[]>();

export function Source({ codes, step, goTo }: Props & { codes: readonly Code[] }) {
  const { location } = step;
  // Each statement of a cell is a code of its own, and they read best together.
  const cell = location.cell;
  const only = cell === null ? step.code : null;
  const [shown, lines] = useMemo(() => {
    const shown = codes.filter((code, i) =>
      cell === null ? i === only : code.location.cell === cell,
    );
    const lines = new Map(shown.flatMap(linesOf).map((line) => [line.lineno, line]));
    return [new Set(shown), [...lines.values()].sort((a, b) => a.lineno - b.lineno)] as const;
  }, [codes, cell, only]);
  const current = lines.findIndex((line) => line.lineno === location.lineno);
  const marked = shifted(location, lines[current]?.indent ?? 0);
  const isOn = (lineno: number) => (other: Step) =>
    other.location.lineno === lineno && shown.has(codes[other.code] as Code);
  return (
    <Pane title="Source" detail={sourceName(location)} class="sot-source-pane">
      {lines.length ? (
        <Rows items={lines} current={current} column={marked?.[0] ?? 0}>
          {({ lineno, tokens }, index) => (
            <Row current={index === current} onClick={() => goTo(isOn(lineno))}>
              <span class="sot-gutter">{lineno}</span>
              <Tokens line={tokens} marked={index === current ? marked : null} />
            </Row>
          )}
        </Rows>
      ) : (
        <Empty>This code has no source.</Empty>
      )}
    </Pane>
  );
}

export function Bytecode({ code, step, goTo }: Props & { code: Code | undefined }) {
  const instructions = code?.instructions ?? [];
  const current = instructions.findIndex(({ offset }) => offset === step.offset);
  return (
    <Pane title="Bytecode" detail={code?.name ?? ""} class="sot-bytecode">
      <Rows items={instructions} current={current}>
        {({ offset, opname, argument, lineno }, index) => (
          <Row
            current={index === current}
            related={lineno === step.location.lineno}
            title={explain(opname)}
            onClick={() => goTo((other) => other.code === step.code && other.offset === offset)}
          >
            <span class="sot-gutter">{offset}</span>
            <code>
              {opname} <span class="sot-argument">{argument}</span>
            </code>
          </Row>
        )}
      </Rows>
    </Pane>
  );
}

interface RowProps {
  readonly current: boolean;
  readonly related?: boolean;
  readonly title?: string;
  readonly onClick: () => void;
  readonly children: ComponentChildren;
}

function Row({ current, related, ...rest }: RowProps) {
  return (
    <div class={classes("sot-row", related && "sot-related")} aria-current={current} {...rest} />
  );
}

function linesOf(code: Code): Line[] {
  let lines = highlighted.get(code);
  if (!lines && code.source.length) {
    lines = highlight(code.source.join("\n")).map((tokens, index) => ({
      lineno: code.location.lineno + index,
      indent: code.source[index]?.search(/\S|$/) ?? 0,
      tokens,
    }));
    highlighted.set(code, lines);
  }
  return lines ?? [];
}

/** A location's columns count from the first character after the indentation. */
function shifted({ columns }: Location, indent: number): Location["columns"] {
  return columns && [columns[0] + indent, columns[1] + indent];
}
