/** Operator counts, checker hits, and two runs tensor by tensor. */
import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import type { Checked, Compared, Numerics, OperatorCount } from "../../run/records";
import { classes, figure, whole } from "../format";
import { Place } from "../parts/Code";
import { NotObserved, Tag, Toggle, usePaged } from "../parts/Pane";

export const DTYPES = ["float16", "bfloat16", "float32", "other"] as const;
const FIGURES = ["elements", "NaN", "Inf", "zero", "min", "mean", "max"];

export function Operators({ counts }: { counts: readonly OperatorCount[] }) {
  return (
    <Table words={["Op"]} numbers={DTYPES} items={counts}>
      {(count) => (
        <tr>
          <td>
            <code>{count.op}</code>
          </td>
          {DTYPES.map((dtype) => countCell(count[dtype]))}
        </tr>
      )}
    </Table>
  );
}

export function Hits({ hits }: { hits: readonly Checked[] }) {
  return (
    <Table words={["Tensor", "dtype"]} numbers={FIGURES} items={hits}>
      {(hit) => (
        <tr>
          <td>
            <Name checked={hit} />
          </td>
          <Cells checked={hit} />
        </tr>
      )}
    </Table>
  );
}

export function Comparison({ run }: { run: Numerics }) {
  const parting = run.comparison[run.parts_at ?? -1];
  const [filtered, setFiltered] = useState(parting !== undefined);
  const pairs = filtered ? run.comparison.filter(({ verdict }) => verdict) : run.comparison;
  const first = pairs.indexOf(parting as Compared);
  return (
    <>
      <div class="sot-toolbar">
        <Toggle on={filtered} onChange={setFiltered}>
          Only those that differ
        </Toggle>
        <span class="sot-muted">The reference run is above the low-precision one.</span>
      </div>
      <Table words={["Tensor", "dtype"]} numbers={FIGURES} items={pairs}>
        {({ reference, low, verdict }, index) => (
          <>
            <tr class={classes(index === first && "sot-parting")}>
              <td rowSpan={2}>
                <Name checked={low ?? reference} />
                <p class={index === first ? "sot-bad" : "sot-muted"}>
                  {index === first && <Tag tone="bad">runs part</Tag>} {verdict}
                </p>
              </td>
              <Cells checked={reference} />
            </tr>
            <tr class={classes("sot-second", index === first && "sot-parting")}>
              <Cells checked={low} />
            </tr>
          </>
        )}
      </Table>
    </>
  );
}

interface TableProps<Item> {
  /** The headings of the columns of text, then of those of numbers. */
  readonly words: readonly string[];
  readonly numbers: readonly string[];
  readonly items: readonly Item[];
  readonly children: (item: Item, index: number) => ComponentChildren;
}

function Table<Item>({ words, numbers, items, children }: TableProps<Item>) {
  const [shown, more] = usePaged(items);
  return (
    <div class="sot-scroll">
      <table class="sot-table">
        <thead>
          <tr>
            {[...words, ...numbers].map((heading, index) => (
              <th key={heading} class={classes(index >= words.length && "sot-number")}>
                {heading}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>{shown.map(children)}</tbody>
      </table>
      {more}
    </div>
  );
}

function Name({ checked }: { checked: Checked | null }) {
  return (
    checked && (
      <p title={checked.location?.line}>
        <code>
          {checked.op} <span class="sot-muted">{checked.tensor}</span>
        </code>{" "}
        <Place at={checked.location} />
      </p>
    )
  );
}

function Cells({ checked }: { checked: Checked | null }) {
  if (!checked) {
    return (
      <td colSpan={1 + FIGURES.length}>
        <NotObserved />
      </td>
    );
  }
  return (
    <>
      <td>{checked.dtype}</td>
      {countCell(checked.numel)}
      {countCell(checked.nans, "sot-bad")}
      {countCell(checked.infs, "sot-bad")}
      {countCell(checked.zeros)}
      {[checked.minimum, checked.mean, checked.maximum].map(figureCell)}
    </>
  );
}

function countCell(count: number, style = "") {
  return <td class={classes("sot-number", count ? style : "sot-quiet")}>{whole(count)}</td>;
}

function figureCell(number: number) {
  return <td class="sot-number">{figure(number)}</td>;
}
