// A workspace of two folders, on a machine with no Python on PATH.

import { mkdirSync, symlinkSync } from "node:fs";
import * as path from "node:path";
import { after, before } from "node:test";
import { program, pythonExtension, scratchProject, VENV, writeFiles } from "./setup";
import { inOrder } from "./steps";
import { Workbench } from "./workbench";

const { scratch } = scratchProject();
const code = new Workbench(scratch);
const step = inOrder(code);

const READER =
  "import torch\nfrom helper import prepare\n\nhidden = prepare(torch.ones(3, requires_grad=True))\n" +
  "hidden.sum().backward()\nprint(hidden.grad)\n";

function configure(folder: string, settings: object): void {
  writeFiles(scratch, { [`${folder}/.vscode/settings.json`]: JSON.stringify(settings) });
}

before(async () => {
  writeFiles(scratch, {
    "both.code-workspace": JSON.stringify({ folders: [{ path: "first" }, { path: "second" }] }),
    "first/one.py": READER,
    "first/helper.py": "def prepare(value):\n    return value * 2\n",
    "second/two.py": READER,
    "second/helper.py": "def prepare(value):\n    return value\n",
  });
  mkdirSync(path.join(scratch, "bin"));
  symlinkSync(program("sh"), path.join(scratch, "bin/sh"));
  for (const folder of ["first", "second"]) {
    symlinkSync(VENV, path.join(scratch, `env-${folder}`));
    configure(folder, {});
  }
  await code.start(path.join(scratch, "both.code-workspace"), {
    extensions: [await pythonExtension(scratch)],
    PATH: path.join(scratch, "bin"),
  });
});
after(() => code.stop());

step("with no Python at all, it says what it needs", "no-python", async () => {
  await code.open("two.py");
  await code
    .notification(/needs Python 3\.10 or later and found none/)
    .getByText("Open Settings")
    .waitFor();
  await code.status(/needs Python 3\.10/);
  await code.tidy();
});

step("it starts once any folder has an interpreter", "python-selected", async () => {
  await code.open("two.py");
  configure("second", { "python.defaultInterpreterPath": path.join(scratch, "env-second") });
  await code.status(/torch 2\.\d+.*env-second/);
});

step("each folder has its own interpreter and modules", "multi-root", async () => {
  configure("first", { "python.defaultInterpreterPath": path.join(scratch, "env-first") });
  await code.hover("print(", "hidden", "is_leaf True");
  await code.open("one.py");
  await code.status(/torch 2\.\d+.*env-first/);
  await code.hover("print(", "hidden", "is_leaf False");
  await code.problems(1);
});

step("a mistyped setting is named, and opened on request", "mistyped", async () => {
  configure("first", { "gradsight.python": ".vevn" });
  await code.answer(/gradsight\.python is "\.vevn"/, "Open Setting");
  await code.line(".vevn").waitFor();
  await code.open("one.py");
  await code.status(/gradsight\.python.*names no interpreter.*Open Setting/);
});
