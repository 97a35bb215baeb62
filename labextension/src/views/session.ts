/** What every view can ask of its surroundings. */
import { createContext } from "preact";
import { useContext } from "preact/hooks";
import type { Link, Parcel } from "../run/parcel";

/** A line of a cell, with the execution count and line number that it had in the run. */
export interface Target extends Link {
  readonly count: number;
  readonly lineno: number;
}

export interface Host {
  /** The whole of a run that was cut down; null when the kernel no longer has it. */
  readonly fetch?: (key: string) => Promise<Parcel | null>;
  /** Show a line in its notebook cell. */
  readonly reveal?: (target: Target) => void;
}

/** Where the user is in a run. A null leaves the choice to the view. */
export interface Selection {
  readonly view: string;
  /** An index into `steps`. */
  readonly step: number;
  readonly graph: number | null;
  /** An index into `lookups`. */
  readonly lookup: number | null;
  readonly pass: number | null;
  readonly node: number | null;
  /** An index into a comparison's `pairs`. */
  readonly pair: number | null;
}

export const START: Selection = {
  view: "summary",
  step: 0,
  graph: null,
  lookup: null,
  pass: null,
  node: null,
  pair: null,
};

interface Session {
  readonly host: Host;
  readonly links: Parcel["links"];
  readonly selection: Selection;
  readonly select: (change: Partial<Selection>) => void;
}

export const SessionContext = createContext<Session | null>(null);

export function useSession(): Session {
  const session = useContext(SessionContext);
  if (!session) throw new Error("A view must be inside a RunView");
  return session;
}
