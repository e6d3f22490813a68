// The gradient flow as the server sends it, and the messages between the extension and its panel.

export interface Place {
  /** "line 12", "model.py:7" */
  name: string;
  uri: string;
  range: { start: { line: number; character: number }; end: { line: number; character: number } };
}

/** The position whose flow is asked for. */
export interface Target {
  uri: string;
  position: { line: number; character: number };
}

export type State = "leaf" | "non-leaf" | "frozen" | "untracked" | "unknown" | "unreached" | "idle";

export interface Note {
  severity: "error" | "warning" | "hint";
  rule: string;
  message: string;
}

/** A tensor, or a group of them such as a module. */
export interface Box {
  id: string;
  label: string;
  /** The state in words. */
  detail: string;
  state: State;
  /** The group that holds it. */
  parent: string | null;
  place: Place | null;
  findings: Note[];
}

export interface Group extends Box {
  /** In the first view. */
  open: boolean;
}

export interface Edge {
  source: string;
  target: string;
  kind: "must" | "may" | "cut";
  /** Of a cut. */
  reason: string;
  place: Place | null;
}

export interface Flow {
  title: string;
  summary: string;
  /** What the picture takes for granted. */
  assumes: string[];
  /** The program whose run it shows; null if it is inferred. */
  observedIn: string | null;
  /** The node that the flow leads to. */
  target: string;
  nodes: Box[];
  groups: Group[];
  edges: Edge[];
}

/** `flow` is null, and `problem` says why, when there is nothing to draw. */
export interface FlowResult {
  flow: Flow | null;
  problem: string | null;
  /** Where to ask again for the same flow. */
  anchor?: Omit<Place, "name">;
}

/** `fresh` is false when the same flow is redrawn after an edit, so that the view stays as it is. */
export type ToPanel = FlowResult & { fresh: boolean };
export type FromPanel = { type: "ready" } | { type: "reveal"; place: Place };
