// Places the visible boxes and edges with dagre, from the inputs at the top to the target at the bottom.

import { type EdgeLabel, Graph, type GraphLabel, layout, type NodeLabel, type Point } from "@dagrejs/dagre";
import type { Box, Edge } from "../src/flow";
import type { Visible } from "./folding";

const MARGIN = 16;

export interface Size {
  width: number;
  height: number;
}
export type Rectangle = Size & Point;

export interface Layout extends Size {
  /** By id, with `x` and `y` at the top left. */
  rectangles: Map<string, Rectangle>;
  routes: { edge: Edge; points: Point[]; label: Point }[];
}

export function arrange(
  visible: Visible,
  sizeOfBox: (box: Box) => Size,
  sizeOfLabel: (edge: Edge) => Size,
): Layout {
  const graph = new Graph<GraphLabel, NodeLabel, EdgeLabel>({ compound: true, multigraph: true });
  graph.setGraph({ rankdir: "TB", nodesep: 18, edgesep: 12, ranksep: 34, marginx: MARGIN, marginy: MARGIN });
  // dagre keeps ids as keys of plain objects, and ours hold the user's names.
  const all = [...visible.frames, ...visible.boxes];
  const keys = new Map(all.map((box, index) => [box.id, `n${index}`]));
  const key = (id: string) => keys.get(id) ?? id;

  visible.frames.forEach((frame) => graph.setNode(key(frame.id), { width: 0, height: 0 }));
  visible.boxes.forEach((box) => graph.setNode(key(box.id), { ...sizeOfBox(box) }));
  for (const box of all) {
    if (box.parent !== null) {
      graph.setParent(key(box.id), key(box.parent));
    }
  }
  const labels = visible.edges.map((edge, index) => {
    const label: EdgeLabel = { ...sizeOfLabel(edge), labelpos: "c" };
    graph.setEdge(key(edge.source), key(edge.target), label, `e${index}`);
    return { edge, label };
  });
  layout(graph);

  const rectangles = all.map((box): [string, Rectangle] => {
    const { x = 0, y = 0, width, height } = graph.node(key(box.id));
    return [box.id, { x: x - width / 2, y: y - height / 2, width, height }];
  });
  // With groups, the size that dagre reports leaves out the lower margin.
  const { width = 0, height = 0 } = graph.graph();
  return {
    width,
    height: Math.max(height, ...rectangles.map(([, at]) => at.y + at.height + MARGIN)),
    rectangles: new Map(rectangles),
    routes: labels.map(({ edge, label }) => ({
      edge,
      points: label.points ?? [],
      label: { x: label.x ?? 0, y: label.y ?? 0 },
    })),
  };
}
