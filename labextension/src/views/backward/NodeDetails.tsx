/** One GradNode: the forward line that made it, what it saved, and the gradient that it got. */
import type { Finding, Node, SavedTensor, Statistics } from "../../run/records";
import { figure, tensorType, whole } from "../format";
import { Stack } from "../parts/Code";
import { Pairs } from "../parts/Pairs";
import { NotObserved, Pane, Tag } from "../parts/Pane";

export function NodeDetails({ node, findings }: { node: Node; findings: readonly Finding[] }) {
  const own = findings.filter((finding) => finding.node_id === node.id);
  const carried = !own.length && findings.some(({ path }) => path.includes(node.id));
  return (
    <Pane title="Node" detail={node.layer} class="sot-node">
      <p>
        <code>
          <strong>{node.name}</strong> <span class="sot-muted">{node.call}</span>
        </code>{" "}
        {node.state !== "ran" && (
          <Tag tone={node.state === "failed" ? "bad" : "quiet"}>
            {node.state === "not observed" ? "whether it ran was not observed" : node.state}
          </Tag>
        )}{" "}
        {carried && <Tag tone="warn">on the bad value's path</Tag>}
      </p>
      {own.map(({ message }) => (
        <p key={message} class="sot-bad">
          {message}
        </p>
      ))}
      <div class="sot-label">Forward stack</div>
      <Stack frames={node.stack} />
      <div class="sot-label">Saved tensors</div>
      {node.saved ? <Saved tensors={node.saved} /> : <NotObserved />}
      <div class="sot-label">Gradient received</div>
      {node.gradient ? <Figures statistics={node.gradient} /> : <NotObserved />}
    </Pane>
  );
}

function Saved({ tensors }: { tensors: readonly SavedTensor[] }) {
  if (!tensors.length) return <span class="sot-muted">None</span>;
  const described = (tensor: SavedTensor) => (
    <>
      {tensorType(tensor)} {tensor.state !== "intact" && <Tag tone="bad">{tensor.state}</Tag>}
    </>
  );
  return (
    <Pairs pairs={tensors.map((tensor) => ({ name: tensor.name, value: described(tensor) }))} />
  );
}

function Figures({ statistics }: { statistics: Statistics }) {
  const { nans, infs, minimum, maximum, mean, norm } = statistics;
  const count = (number: number) => <span class={number ? "sot-bad" : ""}>{whole(number)}</span>;
  // With no finite element there is nothing to measure, which is not the same as not looking.
  const finite = nans + infs < statistics.shape.reduce((size, length) => size * length, 1);
  const measured = (number: number | null) =>
    number !== null ? figure(number) : finite ? <NotObserved /> : "no finite element";
  const rows = {
    type: tensorType(statistics),
    NaN: count(nans),
    Inf: count(infs),
    norm: measured(norm),
    min: measured(minimum),
    mean: measured(mean),
    max: measured(maximum),
  };
  return <Pairs pairs={Object.entries(rows).map(([name, value]) => ({ name, value }))} />;
}
