import assert from "node:assert/strict";
import { test } from "node:test";
import { launchOf } from "../src/launches";

const around = { folder: "/project", folders: new Map(), home: "/home", environment: { DATA: "/data" } };
const python = { type: "debugpy", request: "launch" };

test("a configuration gives its script, arguments, folder and environment", () => {
  const written = {
    program: "${file}",
    args: ["--data", "${env:DATA}", 3],
    env: { OUT: "${workspaceFolder}/out" },
  };
  assert.deepEqual(launchOf({ ...python, ...written }, "/project/a.py", around), {
    script: "/project/a.py",
    module: "",
    args: ["--data", "/data", "3"],
    cwd: "/project",
    env: { OUT: "/project/out" },
  });
  assert.equal(launchOf({ ...python, module: "pkg.train", args: "-v" }, "", around)?.module, "pkg.train");
});

test("one that starts no Python program, or that a debugger must complete, is not offered", () => {
  for (const configuration of [
    { type: "node", request: "launch", program: "a.js" },
    { ...python, request: "attach" },
    { ...python, program: "a.py", args: "${command:pickArgs}" },
  ]) {
    assert.equal(launchOf(configuration, "", around), undefined);
  }
});
