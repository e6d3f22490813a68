import assert from "node:assert/strict";
import { test } from "node:test";
import { foremost, gradientNorm, type Parameter, states, tree } from "../src/parameters";

function parameter(name: string, state: string, norm: number | null = null): Parameter {
  const start = { line: 0, character: 0 };
  const place = { name, uri: "", range: { start, end: start } };
  return { name, state, reason: "", place, elements: null, gradientNorm: norm, fixes: [] };
}

test("parameters form a tree of modules, in which a fault speaks first", () => {
  const [model, scale] = tree([
    parameter("model.body.weight", "trains", 3),
    parameter("model.body.bias", "trains", 4),
    parameter("model.stem.weight", "frozen"),
    parameter("model.head.weight", "in no optimizer"),
    parameter("scale", "unknown"),
  ]);
  assert.equal(states(model!), "1 in no optimizer, 2 train, 1 frozen");
  assert.equal(foremost(model!).name, "model.head.weight");
  assert.deepEqual(
    model!.children.map((part) => [part.name, states(part), gradientNorm(part)]),
    [
      ["model.body", "trains", 5],
      ["model.stem", "frozen", null],
      ["model.head", "in no optimizer", null],
    ],
  );
  assert.deepEqual(scale!.children, []);
});
