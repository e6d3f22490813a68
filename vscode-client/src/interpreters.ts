// Finds Python interpreters. Nothing here imports `vscode`, so plain Node can test it.

import { execFile } from "node:child_process";
import { existsSync, lstatSync, realpathSync, statSync } from "node:fs";
import * as path from "node:path";
import { promisify } from "node:util";

const OLDEST_MINOR_VERSION = 10;
export const OLDEST_PYTHON = `3.${OLDEST_MINOR_VERSION}`;
const START_TIMEOUT_MS = 15_000;
const NOTHING_THERE = ["ENOENT", "ENOTDIR", "ELOOP"];
const run = promisify(execFile);

export interface Interpreter {
  path: string;
  /** Where it came from, for the log. */
  source: string;
}

export interface Surroundings {
  /** The folder that relative paths start from. */
  folder?: string;
  /** Every workspace folder, by name. */
  folders: ReadonlyMap<string, string>;
  home: string;
  environment: NodeJS.ProcessEnv;
}

/** Fills in `${workspaceFolder}`, `${workspaceFolder:name}`, `${userHome}` and `${env:NAME}`. */
export function substitute(written: string, around: Surroundings): string {
  return written.replace(/\$\{(\w+)(?::([^}]+))?\}/g, (whole, variable: string, name?: string) => {
    const values: Record<string, string | undefined> = {
      workspaceFolder: name ? around.folders.get(name) : around.folder,
      userHome: around.home,
      env: name && around.environment[name],
    };
    return values[variable] ?? whole;
  });
}

/** Resolves `~`, variables and relative paths. */
export function expandPath(written: string, around: Surroundings): string {
  const expanded = substitute(
    written.replace(/^~(?=$|[\\/])/, () => around.home),
    around,
  );
  return path.resolve(around.folder ?? around.home, expanded);
}

/** The interpreter that a setting names: an executable, an environment's folder, or a command on PATH. */
export function interpreterAt(written: string, around: Surroundings): string | undefined {
  const place = expandPath(written, around);
  const executables = [
    place,
    ...["bin/python", "Scripts/python.exe", "python.exe"].map((tail) => path.join(place, tail)),
  ];
  return executables.find(isFile) ?? (/[\\/]/.test(written) ? undefined : onPath(written, around)[0]);
}

/** What there is when no setting names an interpreter, best first. */
export function discover(selected: string | undefined, around: Surroundings): Interpreter[] {
  const { VIRTUAL_ENV, CONDA_PREFIX } = around.environment;
  const local = (name: string) => around.folder && path.join(around.folder, name);
  const places: [string, string | undefined][] = [
    ["the Python extension", selected],
    ["VIRTUAL_ENV", VIRTUAL_ENV],
    ["CONDA_PREFIX", CONDA_PREFIX],
    ["the workspace", local(".venv")],
    ["the workspace", local("venv")],
  ];
  const named = places.flatMap(([source, place]) => {
    // With nothing selected, the Python extension answers with the bare command `python`.
    const found = place && place !== "python" && interpreterAt(place, around);
    return found ? [{ path: found, source }] : [];
  });
  // Versioned commands find a newer Python where the system's `python3` is too old.
  const versioned = Array.from({ length: 8 }, (_, index) => `python3.${OLDEST_MINOR_VERSION + 7 - index}`);
  const commands = ["python3", "python", ...versioned].flatMap((command) => onPath(command, around));
  return [...named, ...commands.map((found) => ({ path: found, source: "PATH" }))];
}

/** Whether the workspace could have supplied this file, directly or through a link. */
export function isInWorkspace(file: string, around: Surroundings): boolean {
  const spellings = (place: string) => (existsSync(place) ? [place, realpathSync(place)] : [place]);
  // A virtual environment's `python` is a link that leads out of it, so its folder counts too.
  const files = [...spellings(file), ...spellings(path.dirname(file))];
  return [...around.folders.values()].flatMap(spellings).some((folder) =>
    files.some((candidate) => {
      const relative = path.relative(folder, candidate);
      return relative.split(path.sep)[0] !== ".." && !path.isAbsolute(relative);
    }),
  );
}

/** The first candidate that can run the server. `reject` hears why each earlier one cannot. */
export async function firstThatFits(
  candidates: Interpreter[],
  around: Surroundings,
  trusted: boolean,
  reject: (interpreter: Interpreter, reason: string) => void,
): Promise<Interpreter | undefined> {
  for (const candidate of candidates) {
    const reason =
      !trusted && isInWorkspace(candidate.path, around)
        ? "it lies in a workspace that is not trusted"
        : await whyUnfit(candidate.path, around);
    if (reason === undefined) {
      return candidate;
    }
    reject(candidate, reason);
  }
  return undefined;
}

/**
 * What a command on PATH starts in this folder. A shim of pyenv or asdf says nothing of its environment.
 * Some start nothing, such as the alias with which Windows only offers to install Python.
 */
export async function behindShim(
  command: string,
  around: Surroundings,
  trusted: boolean,
): Promise<string | undefined> {
  if (!trusted && isInWorkspace(command, around)) {
    return command;
  }
  const cwd = (trusted && around.folder) || around.home;
  const { stdout } = await run(command, ["-I", "-X", "utf8", "-c", "import sys; print(sys.executable)"], {
    cwd,
    timeout: START_TIMEOUT_MS,
  }).catch(() => ({ stdout: "" }));
  return isFile(stdout.trim()) ? stdout.trim() : undefined;
}

async function whyUnfit(executable: string, around: Surroundings): Promise<string | undefined> {
  try {
    const { stdout, stderr } = await run(executable, ["--version"], {
      cwd: around.home,
      timeout: START_TIMEOUT_MS,
    });
    const version = /^Python (\d+)\.(\d+)/m.exec(stdout + stderr);
    if (!version) {
      return "it is not Python";
    }
    const tooOld = Number(version[1]) < 3 || Number(version[2]) < OLDEST_MINOR_VERSION;
    return tooOld ? `it is ${version[0]}, and ${OLDEST_PYTHON} or later is needed` : undefined;
  } catch (error) {
    return `it does not start (${String(error).trim()})`;
  }
}

function onPath(command: string, around: Surroundings): string[] {
  const name = process.platform === "win32" && !command.endsWith(".exe") ? `${command}.exe` : command;
  return (around.environment.PATH ?? "")
    .split(path.delimiter)
    .filter((folder) => path.isAbsolute(folder))
    .map((folder) => path.join(folder, name))
    .filter(isFile);
}

function isFile(place: string): boolean {
  try {
    return statSync(place).isFile();
  } catch (error) {
    // The Microsoft Store's Python is an app alias: a link that can be started but not followed.
    return !NOTHING_THERE.includes((error as NodeJS.ErrnoException).code ?? "") && isEntry(place);
  }
}

function isEntry(place: string): boolean {
  try {
    return !lstatSync(place).isDirectory();
  } catch {
    return false;
  }
}
