// Answers as the Python extension does when no interpreter is selected and a notebook has a kernel.

const path = require("node:path");
const vscode = require("vscode");

exports.activate = () => ({
  environments: {
    getActiveEnvironmentPath: (resource) => ({
      path: resource?.path.endsWith(".ipynb") ? path.join(resource.fsPath, "../../kernel") : "python",
    }),
    onDidChangeActiveEnvironmentPath: new vscode.EventEmitter().event,
  },
});
