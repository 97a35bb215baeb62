/** Unpacks what `sot_notebook.widgets.parcel` packs. See docs/reference/trace-format.md. */
import format from "./format.json";
import type {
  ComparisonRecord,
  Diagnosis,
  FingerprintRecord,
  Numerics,
  Translation,
} from "./records";

export const MIME_TYPE = "application/vnd.sot-notebook.run+json";

/** For each record, the values of the fields that an older run may lack. */
const DEFAULTS: Record<string, object> = format.defaults;

export type Run =
  | (Translation & { readonly kind: "Translation" })
  | (Diagnosis & { readonly kind: "Diagnosis" })
  | (Numerics & { readonly kind: "Numerics" })
  | (FingerprintRecord & { readonly kind: "FingerprintRecord" })
  | (ComparisonRecord & { readonly kind: "ComparisonRecord" });

export interface Label {
  readonly key: string;
  readonly kind: Run["kind"];
  readonly headline: string;
  /** When its kernel showed it, in seconds. Release 0.1.0 did not save this. */
  readonly shown_at?: number | null;
}

/** How to find a line again, from `sot_notebook.widgets.links`. */
export interface Link {
  readonly cell_id: string | null;
  readonly text: string;
  /** How many earlier lines of the cell had the same text. */
  readonly occurrence: number | null;
}

export interface Parcel extends Label {
  readonly data: string;
  /** The limit in bytes that the run was cut down to meet; null when it is whole. */
  readonly limit: number | null;
  /** By names like `In [3] line 6`. */
  readonly links?: Readonly<Record<string, Link>>;
}

interface Table {
  readonly names?: string[];
  readonly types: string[];
  readonly rows: unknown[][];
}

interface Stored {
  readonly version: number;
  readonly kind: string;
  readonly text: string[];
  readonly tables: Record<string, Table>;
}

/** The runs in an output's metadata: one, or several for a layout of widgets. */
export function parcelsIn(metadata: Readonly<Record<string, unknown>>): Parcel[] {
  return [(metadata[MIME_TYPE] as Parcel | Parcel[] | undefined) ?? []].flat();
}

export async function unpack(parcel: Parcel): Promise<Run> {
  const stored = await inflate(parcel.data).catch(() => {
    throw new Error("its saved data is cut short or damaged");
  });
  return decode(stored);
}

async function inflate(base64: string): Promise<Stored> {
  const binary = atob(base64);
  const bytes = new Uint8Array(binary.length).map((_, index) => binary.charCodeAt(index));
  const inflated = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Response(inflated).json();
}

/** Equal records are stored once, so in the result they are the same object. */
function decode(stored: Stored): Run {
  if (stored.version > format.version) {
    throw new Error(
      `it is in format version ${stored.version}. Upgrade sot_notebook where JupyterLab runs`,
    );
  }
  const decoded = new Map<string, unknown[]>([["text", stored.text]]);

  function reader(type: string): (cell: unknown) => unknown {
    if (type === "int" || type === "bool") return (cell) => cell;
    if (type === "float") return (cell) => (cell === null ? null : Number(cell));
    const rows = decoded.get(type) ?? read(type);
    decoded.set(type, rows);
    return (cell) => (cell === null ? null : rows[cell as number]);
  }

  function read(type: string): unknown[] {
    const { names, types, rows }: Table = stored.tables[type] ?? { types: [], rows: [] };
    const readers = types.map(reader);
    // A sequence has one type, which all its cells share.
    const cell = (value: unknown, index: number) => readers[index % readers.length]?.(value);
    if (!names) return rows.map((row) => row.map(cell));
    return rows.map((row) => {
      const record: Record<string, unknown> = { ...DEFAULTS[type] };
      names.forEach((name, index) => {
        record[name] = cell(row[index], index);
      });
      return record;
    });
  }

  return { ...(reader(stored.kind)(0) as object), kind: stored.kind } as Run;
}
