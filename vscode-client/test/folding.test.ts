import assert from "node:assert/strict";
import { test } from "node:test";
import type { Box, Edge, Flow } from "../src/flow";
import { fold } from "../webview/folding";
import { arrange } from "../webview/layout";

function box(id: string, parent: string | null = null, findings: Box["findings"] = []): Box {
  return { id, label: id, detail: "", state: "leaf", parent, place: null, findings };
}

function edge(source: string, target: string, kind: Edge["kind"] = "must"): Edge {
  return { source, target, kind, reason: kind === "cut" ? "detach" : "", place: null };
}

const note = { severity: "warning", rule: "graph-cut", message: "cut" } as const;
const flow: Flow = {
  title: "",
  summary: "",
  assumes: [],
  observedIn: null,
  target: "loss",
  nodes: [
    box("__proto__"),
    box("weight", "layer", [note]),
    box("hidden", "layer"),
    box("gain", "net"),
    box("loss"),
  ],
  groups: [
    { ...box("net"), open: true },
    { ...box("layer", "net"), open: false },
  ],
  edges: [
    edge("__proto__", "hidden"),
    edge("weight", "hidden"),
    edge("hidden", "loss"),
    edge("gain", "loss", "may"),
    edge("weight", "loss", "cut"),
  ],
};

test("a closed group stands for its members, with their outer edges and their findings", () => {
  const { boxes, frames, edges } = fold(flow, () => false);
  assert.deepEqual(frames, []);
  assert.deepEqual(
    boxes.map(({ id, findings }) => [id, findings]),
    [
      ["__proto__", []],
      ["net", [note]],
      ["loss", []],
    ],
  );
  assert.deepEqual(edges, [edge("__proto__", "net"), edge("net", "loss"), edge("net", "loss", "cut")]);
});

test("an open group frames its members, and the flow runs downwards", () => {
  const visible = fold(flow, (group) => group.open);
  const size = () => ({ width: 50, height: 20 });
  const { rectangles, routes } = arrange(visible, size, size);
  const [input, net, layer, loss] = ["__proto__", "net", "layer", "loss"].map((id) => rectangles.get(id)!);
  assert.ok(net!.y < layer!.y && layer!.y + layer!.height < net!.y + net!.height);
  assert.ok(input!.y < layer!.y && layer!.y < loss!.y);
  assert.deepEqual(
    routes.map(({ points }) => points.length > 1),
    [true, true, true, true],
  );
});
