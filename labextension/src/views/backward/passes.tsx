/** Which backward pass the views show. */
import type { Diagnosis, Pass } from "../../run/records";
import { counted, placeName, whole } from "../format";
import { useSession } from "../session";

/** The selected pass, or else that of the root cause, or else the last. */
export function usePass(run: Diagnosis): Pass | undefined {
  const { selection } = useSession();
  const numbered = (number?: number | null) => run.passes.find((pass) => pass.number === number);
  const wanted = [numbered(selection.pass), numbered(run.findings[0]?.pass_number)];
  const passes = [...wanted, ...run.passes.toReversed()].filter((pass) => pass !== undefined);
  return passes.find((pass) => pass.nodes.some(({ id }) => id === selection.node)) ?? passes[0];
}

export function PassPicker({ run, pass }: { run: Diagnosis; pass: Pass }) {
  const { select } = useSession();
  return (
    <select
      aria-label="Backward pass"
      value={pass.number}
      onChange={(event) => select({ pass: Number(event.currentTarget.value), node: null })}
    >
      {run.passes.map(({ number, location, nodes }) => (
        <option key={number} value={number}>
          Pass {whole(number)} of {whole(run.pass_count)}
          {location && `, ${placeName(location)}`}: {counted(nodes.length, "node")}
        </option>
      ))}
    </select>
  );
}
