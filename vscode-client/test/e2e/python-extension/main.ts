// Stands in for the Python extension, and for the Jupyter extension, which tells it each notebook's kernel.

import * as path from "node:path";
import type { ActiveEnvironmentPathChangeEvent, Resource } from "@vscode/python-extension";
import * as vscode from "vscode";
import type { PythonApi } from "../../../src/environment";

function selected(resource?: Resource): { id: string; path: string } {
  const uri = resource && "uri" in resource ? resource.uri : resource;
  const found = uri?.path.endsWith(".ipynb")
    ? path.join(uri.fsPath, "../../kernel")
    : vscode.workspace.getConfiguration("python", uri).get("defaultInterpreterPath", "python");
  return { id: found, path: found };
}

export function activate(): PythonApi {
  const changed = new vscode.EventEmitter<ActiveEnvironmentPathChangeEvent>();
  vscode.workspace.onDidChangeConfiguration((event) => {
    for (const resource of vscode.workspace.workspaceFolders ?? []) {
      if (event.affectsConfiguration("python.defaultInterpreterPath", resource)) {
        changed.fire({ ...selected(resource), resource });
      }
    }
  });
  return {
    environments: { getActiveEnvironmentPath: selected, onDidChangeActiveEnvironmentPath: changed.event },
  };
}
