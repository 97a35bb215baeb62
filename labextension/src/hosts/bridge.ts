/** Lets a widget, which cannot reach its notebook, ask the JupyterLab extension to show a line. */
import type { Host, Target } from "../views/session";

const EVENT = "sot-notebook:reveal";
const LISTENING = "data-sot-notebook-links";

export function answerWidgets(reveal: (source: Node, target: Target) => void) {
  document.body.toggleAttribute(LISTENING, true);
  document.addEventListener(EVENT, (event) =>
    reveal(event.target as Node, (event as CustomEvent<Target>).detail),
  );
}

/** Empty where there is no extension to ask, as in VS Code, so that no link is drawn. */
export function linksFrom(source: Node): Pick<Host, "reveal"> {
  if (!document.body.hasAttribute(LISTENING)) return {};
  return {
    reveal: (detail) => source.dispatchEvent(new CustomEvent(EVENT, { detail, bubbles: true })),
  };
}
