// Which Python the user's programs run on, and which one runs the server.

import { homedir } from "node:os";
import type { PVSC_EXTENSION_ID, PythonExtension } from "@vscode/python-extension";
import * as vscode from "vscode";
import {
  behindShim,
  discover,
  firstThatFits,
  type Interpreter,
  interpreterAt,
  type Surroundings,
} from "./interpreters";

/** The part of the Python extension's API that is used. For a notebook it answers with the kernel's interpreter. */
export interface PythonApi {
  environments: Pick<
    PythonExtension["environments"],
    "getActiveEnvironmentPath" | "onDidChangeActiveEnvironmentPath"
  >;
}

const PYTHON_EXTENSION: typeof PVSC_EXTENSION_ID = "ms-python.python";
const SETTINGS = ["serverPython", "python"] as const;

/** A setting that names no interpreter. */
export interface Mistake {
  setting: string;
  written: string;
  /** Opens the settings in which it is written. */
  command: vscode.Command;
}

export class Environment implements vscode.Disposable {
  private readonly changed = new vscode.EventEmitter<void>();
  readonly onDidChange = this.changed.event;
  private readonly subscriptions: vscode.Disposable[] = [this.changed];
  private readonly commands = new Map<string, Promise<string | undefined>>();
  private api?: PythonApi;

  constructor(private readonly log: vscode.LogOutputChannel) {
    // The Python extension can take seconds to activate; the first hover does not wait for it.
    void this.connect();
    this.subscriptions.push(vscode.extensions.onDidChange(() => void this.connect()));
  }

  /** The interpreter for programs at `resource`, unless a setting or the project's configuration names one. */
  async projectPython(resource?: vscode.Uri): Promise<string | undefined> {
    const around = surroundings(resource);
    for (const { path, source } of this.discovered(resource)) {
      const key = JSON.stringify([path, around.folder]);
      if (source === "PATH" && !this.commands.has(key)) {
        this.commands.set(key, behindShim(path, around, vscode.workspace.isTrusted));
      }
      const found = source === "PATH" ? await this.commands.get(key) : path;
      if (found) {
        return found;
      }
    }
    return undefined;
  }

  mistake(resource?: vscode.Uri): Mistake | undefined {
    const settings = vscode.workspace.getConfiguration("gradsight", resource);
    for (const key of SETTINGS) {
      const written = settings.get<string>(key);
      if (written && !interpreterAt(written, surroundings(resource))) {
        const { workspaceValue, workspaceFolderValue } = settings.inspect(key) ?? {};
        const inFolder = vscode.workspace.workspaceFile && workspaceFolderValue;
        const scope = workspaceValue ? "Workspace" : "";
        const setting = `gradsight.${key}`;
        const folder = inFolder && resource ? vscode.workspace.getWorkspaceFolder(resource)?.uri : undefined;
        const command = folder
          ? { command: "vscode.open", arguments: [vscode.Uri.joinPath(folder, ".vscode/settings.json")] }
          : { command: `workbench.action.open${scope}Settings`, arguments: [{ query: `@id:${setting}` }] };
        return { setting, written, command: { title: "Open Setting", ...command } };
      }
    }
    return undefined;
  }

  /** The `gradsight.python` setting as an absolute path, or as written when it leads nowhere. */
  configuredPython(resource?: vscode.Uri): string | undefined {
    const written = vscode.workspace.getConfiguration("gradsight", resource).get<string>("python");
    return written ? (interpreterAt(written, surroundings(resource)) ?? written) : undefined;
  }

  /** Prefers the project's own Python, which can parse all the syntax that the project uses. */
  serverPython(): Promise<Interpreter | undefined> {
    this.commands.clear();
    const [resource, ...others] = vscode.workspace.workspaceFolders?.map(({ uri }) => uri) ?? [];
    const around = surroundings(resource);
    const configured = SETTINGS.flatMap((key) => {
      const written = vscode.workspace.getConfiguration("gradsight", resource).get<string>(key);
      const found = written && interpreterAt(written, around);
      if (written && !found) {
        this.log.warn(`gradsight.${key} is "${written}", but no interpreter is there.`);
      }
      return found ? [{ path: found, source: `gradsight.${key}` }] : [];
    });
    const elsewhere = others.flatMap((folder) => {
      const found = this.configuredPython(folder);
      const discovered = this.discovered(folder).filter(({ source }) => source !== "PATH");
      return found ? [{ path: found, source: "gradsight.python" }, ...discovered] : discovered;
    });
    return firstThatFits(
      [...configured, ...this.discovered(resource), ...elsewhere],
      around,
      vscode.workspace.isTrusted,
      ({ path, source }, reason) => this.log.warn(`Not using ${path} (from ${source}): ${reason}.`),
    );
  }

  dispose(): void {
    vscode.Disposable.from(...this.subscriptions).dispose();
  }

  private discovered(resource?: vscode.Uri): Interpreter[] {
    return discover(this.api?.environments.getActiveEnvironmentPath(resource).path, surroundings(resource));
  }

  private async connect(): Promise<void> {
    try {
      const api = await vscode.extensions.getExtension<PythonApi | undefined>(PYTHON_EXTENSION)?.activate();
      if (api?.environments && !this.api) {
        this.api = api;
        this.subscriptions.push(api.environments.onDidChangeActiveEnvironmentPath(() => this.changed.fire()));
        this.changed.fire();
      }
    } catch (error) {
      this.log.warn(`The Python extension is not available: ${error}`);
    }
  }
}

export function surroundings(resource?: vscode.Uri): Surroundings {
  const folders = vscode.workspace.workspaceFolders ?? [];
  const owner = (resource && vscode.workspace.getWorkspaceFolder(resource)) ?? folders[0];
  return {
    folder: owner?.uri.fsPath,
    folders: new Map(folders.map((folder) => [folder.name, folder.uri.fsPath])),
    home: homedir(),
    environment: process.env,
  };
}
