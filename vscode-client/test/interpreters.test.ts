import assert from "node:assert/strict";
import fs, { mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import * as path from "node:path";
import { after, test } from "node:test";
import {
  behindShim,
  discover,
  firstThatFits,
  interpreterAt,
  isInWorkspace,
  type Surroundings,
} from "../src/interpreters";

const root = mkdtempSync(path.join(tmpdir(), "gradsight-interpreters-"));
after(() => rmSync(root, { recursive: true }));

function python(place: string, version = "3.12.1"): string {
  const file = path.join(root, place);
  mkdirSync(path.dirname(file), { recursive: true });
  writeFileSync(file, `#!/bin/sh\necho Python ${version}\n`, { mode: 0o755 });
  return file;
}

const project = path.join(root, "my project");
const local = python("my project/.venv/bin/python");
const inHome = python("home/envs/ml/bin/python");
const active = python("active/bin/python");
const conda = python("conda/bin/python");
const old = python("usr/bin/python3", "3.9.2");
const versioned = python("usr/bin/python3.11", "3.11.7");

function around(environment: NodeJS.ProcessEnv = {}): Surroundings {
  return {
    folder: project,
    folders: new Map([["project", project]]),
    home: path.join(root, "home"),
    environment: { PATH: path.dirname(old), ...environment },
  };
}

async function choose(surroundings: Surroundings, trusted: boolean) {
  const reasons: string[] = [];
  const candidates = discover(undefined, surroundings);
  const chosen = await firstThatFits(candidates, surroundings, trusted, (_, reason) => reasons.push(reason));
  return { path: chosen?.path, reasons };
}

test("a setting may be relative, use variables, or name a folder or a command", () => {
  for (const written of [
    ".venv",
    "./.venv/bin/python",
    "${workspaceFolder}/.venv",
    "${workspaceFolder:project}/.venv",
  ]) {
    assert.equal(interpreterAt(written, around()), local, written);
  }
  for (const written of ["~/envs/ml", "${userHome}/envs/ml/bin/python", "${env:ENVS}/ml"]) {
    assert.equal(interpreterAt(written, around({ ENVS: path.join(root, "home/envs") })), inHome, written);
  }
  assert.equal(interpreterAt("python3.11", around()), versioned);
  assert.equal(interpreterAt("missing/python", around()), undefined);
});

test("the Python extension comes first, then VIRTUAL_ENV, conda, .venv and PATH", () => {
  const environment = { VIRTUAL_ENV: path.join(root, "active"), CONDA_PREFIX: path.join(root, "conda") };
  const found = discover(inHome, around(environment)).map((interpreter) => interpreter.path);
  assert.deepEqual(found, [inHome, active, conda, local, old, versioned]);
});

test("an untrusted workspace's Python and one that is too old are passed over, with reasons", async () => {
  assert.deepEqual(await choose(around(), true), { path: local, reasons: [] });
  assert.deepEqual(await choose(around(), false), {
    path: versioned,
    reasons: ["it lies in a workspace that is not trusted", "it is Python 3.9, and 3.10 or later is needed"],
  });
  assert.equal((await choose(around({ PATH: "" }), false)).path, undefined);
});

test("a shim is followed to the interpreter that it starts, unless an untrusted workspace holds it", async () => {
  const shim = path.join(project, "shim");
  writeFileSync(shim, `#!/bin/sh\necho "${conda}"\n`, { mode: 0o755 });
  assert.equal(await behindShim(shim, around(), true), conda);
  assert.equal(await behindShim(shim, around(), false), shim);
});

test("a link into the workspace counts as inside it; a folder with a similar name does not", () => {
  symlinkSync(path.join(project, ".venv"), path.join(root, "link"));
  assert.equal(isInWorkspace(path.join(root, "link/bin/python"), around()), true);
  assert.equal(isInWorkspace(python("my project 2/bin/python"), around()), false);
});

test("an alias that cannot be followed counts, as the Microsoft Store's does; a broken link does not", (context) => {
  const alias = python("WindowsApps/python3");
  symlinkSync(path.join(root, "gone"), path.join(root, "broken"));
  assert.equal(interpreterAt(path.join(root, "broken"), around()), undefined);
  context.mock.method(fs, "statSync", () => {
    throw Object.assign(new Error("permission denied"), { code: "EACCES" });
  });
  assert.equal(interpreterAt(alias, around()), alias);
  assert.equal(interpreterAt(`${alias}.typo`, around()), undefined);
});

test("a command that only offers to install Python leads to none", async () => {
  const offer = path.join(root, "offer");
  writeFileSync(offer, "#!/bin/sh\necho Python was not found >&2\nexit 49\n", { mode: 0o755 });
  assert.equal(await behindShim(offer, around(), true), undefined);
});
