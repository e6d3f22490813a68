// Which Python the user's programs run on, and which one runs the server.

import { homedir } from "node:os";
import * as vscode from "vscode";
import {
  behindShim,
  discover,
  firstThatFits,
  type Interpreter,
  interpreterAt,
  type Surroundings,
} from "./interpreters";

const PYTHON_EXTENSION = "ms-python.python";

/** The part of the Python extension's API that is used. For a notebook it answers with the kernel's interpreter. */
interface PythonApi {
  environments: {
    getActiveEnvironmentPath(resource?: vscode.Uri): { path: string };
    onDidChangeActiveEnvironmentPath: vscode.Event<unknown>;
  };
}

export class Environment implements vscode.Disposable {
  private readonly changed = new vscode.EventEmitter<void>();
  readonly onDidChange = this.changed.event;
  private readonly subscriptions: vscode.Disposable[] = [this.changed];
  private readonly commands = new Map<string, Promise<string>>();
  private api?: PythonApi;

  constructor(private readonly log: vscode.LogOutputChannel) {
    // The Python extension can take seconds to activate; the first hover does not wait for it.
    void this.connect();
    this.subscriptions.push(vscode.extensions.onDidChange(() => void this.connect()));
  }

  /** The interpreter for programs at `resource`, unless a setting or the project's configuration names one. */
  async projectPython(resource?: vscode.Uri): Promise<string | undefined> {
    const [best] = this.discovered(resource);
    if (best?.source !== "PATH") {
      return best?.path;
    }
    const around = surroundings(resource);
    const key = JSON.stringify([best.path, around.folder]);
    if (!this.commands.has(key)) {
      this.commands.set(key, behindShim(best.path, around, vscode.workspace.isTrusted));
    }
    return this.commands.get(key);
  }

  /** The `gradsight.python` setting as an absolute path, or as written when it leads nowhere. */
  configuredPython(resource?: vscode.Uri): string | undefined {
    const written = vscode.workspace.getConfiguration("gradsight", resource).get<string>("python");
    return written ? (interpreterAt(written, surroundings(resource)) ?? written) : undefined;
  }

  /** Prefers the project's own Python, which can parse all the syntax that the project uses. */
  serverPython(): Promise<Interpreter | undefined> {
    this.commands.clear();
    const resource = vscode.workspace.workspaceFolders?.[0]?.uri;
    const around = surroundings(resource);
    const configured = ["serverPython", "python"].flatMap((key) => {
      const written = vscode.workspace.getConfiguration("gradsight", resource).get<string>(key);
      const found = written && interpreterAt(written, around);
      if (written && !found) {
        this.log.warn(`gradsight.${key} is "${written}", but no interpreter is there.`);
      }
      return found ? [{ path: found, source: `gradsight.${key}` }] : [];
    });
    return firstThatFits(
      [...configured, ...this.discovered(resource)],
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

function surroundings(resource?: vscode.Uri): Surroundings {
  const folders = vscode.workspace.workspaceFolders ?? [];
  const owner = (resource && vscode.workspace.getWorkspaceFolder(resource)) ?? folders[0];
  return {
    folder: owner?.uri.fsPath,
    folders: new Map(folders.map((folder) => [folder.name, folder.uri.fsPath])),
    home: homedir(),
    environment: process.env,
  };
}
