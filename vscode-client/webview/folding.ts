// What is visible of a flow, given which groups are open.

import type { Box, Edge, Flow, Group } from "../src/flow";

export interface Visible {
  /** Tensors and closed groups. */
  boxes: Box[];
  /** Open groups, outermost first. */
  frames: Group[];
  edges: Edge[];
  target: string;
}

export function fold(flow: Flow, isOpen: (group: Group) => boolean): Visible {
  const groups = new Map(flow.groups.map((group) => [group.id, group]));
  const around = (box: Box): Group[] => {
    const parent = box.parent === null ? undefined : groups.get(box.parent);
    return parent ? [...around(parent), parent] : [];
  };

  const boxes = new Map<string, Box>();
  const frames = new Set<Group>();
  const shownAs = new Map<string, string>();
  for (const node of flow.nodes) {
    const outer = around(node);
    const closed = outer.find((group) => !isOpen(group));
    (closed ? outer.slice(0, outer.indexOf(closed)) : outer).forEach((group) => frames.add(group));
    const shown = closed ?? node;
    const box = boxes.get(shown.id) ?? { ...shown, findings: [...shown.findings] };
    if (closed) {
      box.findings.push(
        ...node.findings.filter((note) => !box.findings.some((known) => known.message === note.message)),
      );
    }
    boxes.set(box.id, box);
    shownAs.set(node.id, box.id);
  }

  const edges = new Map<string, Edge>();
  for (const edge of flow.edges) {
    const [source, target] = [shownAs.get(edge.source), shownAs.get(edge.target)];
    const key = JSON.stringify([source, target, edge.kind === "cut" && edge.reason]);
    if (source && target && source !== target && edges.get(key)?.kind !== "must") {
      edges.set(key, { ...edge, source, target });
    }
  }
  return {
    boxes: [...boxes.values()],
    frames: [...frames],
    edges: [...edges.values()],
    target: shownAs.get(flow.target) ?? flow.target,
  };
}
