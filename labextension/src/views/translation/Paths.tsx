/** Whether a graph ran as a plan or op by op, in each direction, and why. */
import type { Path } from "../../run/records";
import { counted } from "../format";
import { Tag } from "../parts/Pane";

const PHASES = [
  ["forward", "Forward"],
  ["backward", "Backward"],
] as const;

export function Paths({ paths }: { paths: readonly Path[] }) {
  return PHASES.map(([phase, title]) => {
    const taken = paths.filter((path) => path.phase === phase);
    return (
      taken.length > 0 && (
        <section key={phase} class="sot-toolbar" aria-label={`${title} path`}>
          {title}
          {taken.map(({ reason, calls }) => (
            <span key={reason}>
              <Tag tone={reason ? "quiet" : "good"}>{reason ? "op by op" : "plan"}</Tag>{" "}
              {calls === null ? "always" : counted(calls, "call")}
              {reason && <span class="sot-muted">, because {reason}</span>}
            </span>
          ))}
        </section>
      )
    );
  });
}
