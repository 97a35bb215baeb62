/** The exceptions at one step, newest first, and where a new one would go. */
import type { ExceptionEntry, Handler, Step } from "../../run/records";
import { Empty, NotObserved, Pane, Tag } from "../parts/Pane";

export function ExceptionStack({ step: { exceptions, handlers } }: { step: Step }) {
  return (
    <Pane title="ExceptionStack" class="sot-exceptions">
      {exceptions ? !exceptions.length && <Empty>No exception</Empty> : <NotObserved />}
      <ol>{exceptions?.toReversed().map(entryItem)}</ol>
      <div class="sot-handlers">
        {handlers?.toReversed().map(handlerLine)}
        {handlers?.length === 0 && <p>An exception here leaves this function.</p>}
        {!handlers && (
          <p>
            Handlers: <NotObserved />
          </p>
        )}
      </div>
    </Pane>
  );
}

function entryItem({ text, state, cause, context }: ExceptionEntry) {
  const link = (words: string, other: string | null) =>
    other !== null && (
      <p class="sot-muted">
        ↳ {words} <code>{other}</code>
      </p>
    );
  return (
    <li>
      <Tag tone={state === "in flight" ? "bad" : "warn"}>{state}</Tag> <code>{text}</code>
      {link("cause: raised from", cause)}
      {link("context: raised while handling", context)}
    </li>
  );
}

function handlerLine({ kind, target, lineno, covers, cleanup }: Handler, index: number) {
  const row = covers ? `offsets ${covers[0]} up to ${covers[1]} ` : "";
  return (
    <p>
      {index ? "Then" : "An exception here goes"}{" "}
      {lineno === null ? (
        "through clean-up code"
      ) : (
        <>
          to <strong>line {lineno}</strong>
          {cleanup && ", through clean-up code"}
        </>
      )}
      {lineno === null && cleanup && " and out of this function"} (
      {kind === "block" ? "block stack" : "exception table"}: {row}→ {target})
    </p>
  );
}
