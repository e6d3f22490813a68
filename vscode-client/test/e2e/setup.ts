// Where the programs under test are, and a scratch copy of the project that they open.

import { execFileSync } from "node:child_process";
import { cpSync, existsSync, mkdirSync, mkdtempSync, realpathSync, writeFileSync } from "node:fs";
import { homedir, tmpdir } from "node:os";
import * as path from "node:path";
import { createVSIX } from "@vscode/vsce";

export function required(name: string): string {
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

export function writeFiles(folder: string, files: Record<string, string>): void {
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(path.dirname(path.join(folder, name)), { recursive: true });
    writeFileSync(path.join(folder, name), text);
  }
}

export function notebook(sources: string[]): string {
  const cells = sources.map((source) => ({
    cell_type: "code",
    source,
    metadata: {},
    outputs: [],
    execution_count: null,
  }));
  return JSON.stringify({
    cells,
    metadata: { language_info: { name: "python" } },
    nbformat: 4,
    nbformat_minor: 2,
  });
}

export function program(name: string): string {
  return execFileSync("sh", ["-c", `command -v ${name}`], { encoding: "utf8" }).trim();
}

/** Packages the stand-in for the Python extension. */
export async function pythonExtension(scratch: string): Promise<string> {
  const cwd = path.join(scratch, "python-extension");
  cpSync("out/e2e/python-extension", cwd, { recursive: true });
  cpSync("test/e2e/python-extension/package.json", path.join(cwd, "package.json"));
  const packagePath = path.join(scratch, "python.vsix");
  await createVSIX({
    cwd,
    packagePath,
    dependencies: false,
    allowMissingRepository: true,
    skipLicense: true,
  });
  return packagePath;
}
