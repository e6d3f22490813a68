// A program's parameters as the server sends them, and the tree of modules that they form.
// Nothing here imports `vscode`, so plain Node can test it.

import type { Place } from "./flow";

export interface Fix {
  title: string;
  command: string;
  arguments: unknown[];
  /** Of its first edit. */
  place: Place;
}

export interface Parameter {
  /** "model.encoder.0.weight" */
  name: string;
  /** "trains", "frozen", "unknown", or what is wrong: "no gradient", "in no optimizer" and so on. */
  state: string;
  reason: string;
  /** The line responsible for the state, else the one that creates it. */
  place: Place;
  /** Only a run knows these. */
  elements: number | null;
  gradientNorm: number | null;
  fixes: Fix[];
}

export interface Program {
  /** Its path from the project's root. */
  name: string;
  path: string;
  /** From the project's configuration. */
  args: string;
}

export interface Overview {
  /** Those that train and that run the file, best first. */
  programs: Program[];
  /** Where the parameters come from: "Inferred from train.py.". */
  source: string;
  parameters: Parameter[];
}

/** A module, or one parameter. */
export interface Part {
  name: string;
  label: string;
  parameters: Parameter[];
  children: Part[];
}

const HARMLESS = ["unknown", "trains", "frozen"];

export const isFaulty = ({ state }: Parameter) => !HARMLESS.includes(state);

export function tree(parameters: Parameter[], depth = 0): Part[] {
  const byLabel = new Map<string, Parameter[]>();
  for (const parameter of parameters) {
    const label = parameter.name.split(".")[depth];
    if (label !== undefined) {
      (byLabel.get(label) ?? byLabel.set(label, []).get(label))?.push(parameter);
    }
  }
  return [...byLabel].map(([label, members]) => ({
    name: members[0]!.name.split(".", depth + 1).join("."),
    label: label === "*" ? "its parameters" : label,
    parameters: members,
    children: tree(members, depth + 1),
  }));
}

/** The parameter that speaks for a part: a faulty one, else an unknown one, else one that trains. */
export function foremost({ parameters }: Part): Parameter {
  const rank = ({ state }: Parameter) => HARMLESS.indexOf(state);
  return parameters.reduce((best, other) => (rank(other) < rank(best) ? other : best));
}

export function isMixed({ parameters }: Part): boolean {
  return parameters.some(({ state }) => state !== parameters[0]?.state);
}

/** Such as "frozen", or "2 in no optimizer, 6 train". */
export function states(part: Part): string {
  const first = foremost(part).state;
  if (!isMixed(part)) {
    return first;
  }
  const counts = new Map([[first, 0]]);
  part.parameters.forEach(({ state }) => counts.set(state, (counts.get(state) ?? 0) + 1));
  return [...counts]
    .map(([state, count]) => `${count} ${state === "trains" && count > 1 ? "train" : state}`)
    .join(", ");
}

/** Of all the part's gradients together; null if none was measured. */
export function gradientNorm({ parameters }: Part): number | null {
  const norms = parameters.flatMap(({ gradientNorm }) => gradientNorm ?? []);
  return norms.length ? Math.sqrt(norms.reduce((sum, norm) => sum + norm ** 2, 0)) : null;
}

export function fixes({ parameters }: Part): Fix[] {
  const all = parameters.flatMap((parameter) => parameter.fixes);
  return [...new Map(all.map((fix) => [JSON.stringify(fix.arguments), fix])).values()];
}
