// Where the programs under test are, and a scratch copy of the project that they open.

import { cpSync, existsSync, mkdtempSync, realpathSync } from "node:fs";
import { homedir, tmpdir } from "node:os";
import * as path from "node:path";

function required(name: string): string {
  const value = process.env[name];
  if (!value) {
    throw new Error(`${name} is not set; run these tests with "make e2e".`);
  }
  return value;
}

export const VENV = required("GRADSIGHT_VENV");
export const VSIX = required("GRADSIGHT_VSIX");

/** A file of a program that .ci/install-editors installs. */
export function installed(...parts: string[]): string {
  const cache = process.env.XDG_CACHE_HOME ?? path.join(homedir(), ".cache");
  const file = path.join(process.env.GRADSIGHT_EDITORS ?? path.join(cache, "gradsight-editors"), ...parts);
  if (!existsSync(file)) {
    throw new Error(`${file} is missing; run .ci/install-editors.`);
  }
  return file;
}

export function scratchProject(): { scratch: string; project: string } {
  const scratch = realpathSync(mkdtempSync(path.join(tmpdir(), "gradsight-e2e-")));
  const project = path.join(scratch, "my project");
  cpSync("test/e2e/project", project, { recursive: true });
  return { scratch, project };
}
