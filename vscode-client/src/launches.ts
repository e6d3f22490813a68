// How to start a program, and the Python configurations of launch.json that say so.
// Nothing here imports `vscode`, so plain Node can test it.

import * as path from "node:path";
import { expandPath, type Surroundings, substitute } from "./interpreters";

/** As the server's command takes it. */
export interface Launch {
  script: string;
  module?: string;
  /** A text is split as a shell would. */
  args: string | string[];
  cwd?: string;
  env?: Record<string, string>;
}

export interface Configuration {
  name?: unknown;
  type?: unknown;
  request?: unknown;
  program?: unknown;
  module?: unknown;
  args?: unknown;
  cwd?: unknown;
  env?: unknown;
}

/** `undefined` for one that starts no Python program, or that has a variable which only a debugger can fill. */
export function launchOf(
  configuration: Configuration,
  file: string,
  around: Surroundings,
): Launch | undefined {
  const { type, request, program, module, args = [], cwd = "${workspaceFolder}", env } = configuration;
  if ((type !== "debugpy" && type !== "python") || request !== "launch" || !(program || module)) {
    return undefined;
  }
  const aboutFile = (value: unknown) =>
    String(value)
      .replaceAll("${file}", () => file)
      .replaceAll("${fileDirname}", () => path.dirname(file));
  const text = (value: unknown) => substitute(aboutFile(value), around);
  const launch = {
    script: program ? expandPath(aboutFile(program), around) : "",
    module: module ? text(module) : "",
    args: Array.isArray(args) ? args.map(text) : text(args),
    cwd: expandPath(aboutFile(cwd), around),
    env: Object.fromEntries(Object.entries(env ?? {}).map(([name, value]) => [name, text(value ?? "")])),
  };
  return /\$\{(command|input|config):/.test(JSON.stringify(launch)) ? undefined : launch;
}
