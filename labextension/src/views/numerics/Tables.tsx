/** Operator counts, checker hits, and two runs tensor by tensor. */
import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import type { Checked, Compared, Numerics, OperatorCount } from "../../run/records";
import { classes, figure, whole } from "../format";
import { Place } from "../parts/Code";
import { Empty, Tag, Toggle, usePaged } from "../parts/Pane";

export const DTYPES = ["float16", "bfloat16", "float32", "other"] as const;
const FIGURES = ["NaN", "Inf", "min", "max", "mean", "zero", "elements"];

export function Operators({ counts }: { counts: readonly OperatorCount[] }) {
  return (
    <Table subject="Op" numbers={DTYPES} items={counts}>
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
    <Table subject="Tensor" numbers={FIGURES} items={hits}>
      {(hit) => (
        <>
          <Heading checked={hit} />
          <Figures checked={hit} />
        </>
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
      <Table subject="Tensor" numbers={FIGURES} items={pairs}>
        {({ reference, low, verdict }, index) => (
          <>
            <Heading checked={low ?? reference} parting={index === first} verdict={verdict} />
            <Figures checked={reference} />
            <Figures checked={low} />
          </>
        )}
      </Table>
      {!pairs.length && <Empty>None differs.</Empty>}
    </>
  );
}

interface TableProps<Item> {
  /** The heading of the first column, then those of the others. */
  readonly subject: string;
  readonly numbers: readonly string[];
  readonly items: readonly Item[];
  /** The rows of one item. */
  readonly children: (item: Item, index: number) => ComponentChildren;
}

function Table<Item>({ subject, numbers, items, children }: TableProps<Item>) {
  const [shown, more] = usePaged(items);
  return (
    <div class="sot-scroll">
      <table class="sot-table">
        <thead>
          <tr>
            <th>{subject}</th>
            {numbers.map((heading) => (
              <th key={heading} class="sot-number">
                {heading}
              </th>
            ))}
          </tr>
        </thead>
        {shown.map((item, index) => (
          <tbody key={index}>{children(item, index)}</tbody>
        ))}
      </table>
      {more}
    </div>
  );
}

/** A row of its own, so that the figures fit a sidebar. */
function Heading(props: { checked: Checked | null; parting?: boolean; verdict?: string }) {
  const { checked, parting, verdict } = props;
  return (
    <tr class={classes("sot-heading", parting && "sot-parting")}>
      <td colSpan={1 + FIGURES.length}>
        <p title={checked?.location?.line}>
          <code>
            <strong>{checked?.op}</strong> <span class="sot-muted">{checked?.tensor}</span>
          </code>{" "}
          <Place at={checked?.location ?? null} /> {parting && <Tag tone="bad">runs part</Tag>}{" "}
          <span class={parting ? "sot-bad" : "sot-muted"}>{verdict}</span>
        </p>
      </td>
    </tr>
  );
}

function Figures({ checked }: { checked: Checked | null }) {
  if (!checked) {
    return (
      <tr>
        <td class="sot-unobserved" colSpan={1 + FIGURES.length}>
          not in this run
        </td>
      </tr>
    );
  }
  return (
    <tr>
      <td>{checked.dtype}</td>
      {countCell(checked.nans, "sot-bad")}
      {countCell(checked.infs, "sot-bad")}
      {[checked.minimum, checked.maximum, checked.mean].map(figureCell)}
      {countCell(checked.zeros)}
      {countCell(checked.numel)}
    </tr>
  );
}

function countCell(count: number, style = "") {
  return <td class={classes("sot-number", count ? style : "sot-quiet")}>{whole(count)}</td>;
}

/** NaN stands for a figure that is unknown. The tensor's own NaNs have their column. */
function figureCell(number: number) {
  return <td class="sot-number">{Number.isNaN(number) ? "–" : figure(number)}</td>;
}
