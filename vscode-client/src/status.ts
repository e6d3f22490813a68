// The language status item: which interpreter, torch and device the active file is probed with.

import { homedir } from "node:os";
import * as vscode from "vscode";
import { RequestType, type TextDocumentIdentifier } from "vscode-languageclient/node";
import { OLDEST_PYTHON } from "./interpreters";
import { PYTHON_DOCUMENTS, type Server } from "./server";

interface Status {
  python: string | null;
  torch: string | null;
  device: string;

  /** A fault in the settings or the configuration file. */
  problem: string | null;
}

const StatusRequest = new RequestType<{ textDocument: TextDocumentIdentifier }, Status | null, void>(
  "gradsight/status",
);
const { Information, Warning, Error: Failure } = vscode.LanguageStatusSeverity;
const SHOW_LOGS = { title: "Show Logs", command: "gradsight.showLogs" };

export function createStatusItem(server: Server): vscode.Disposable {
  const item = vscode.languages.createLanguageStatusItem("gradsight.status", PYTHON_DOCUMENTS);
  item.name = "gradsight";
  let latest = 0;
  // The item stays on show while an output channel, which counts as an editor, has the focus.
  let document: vscode.TextDocument | undefined;

  async function update(): Promise<void> {
    const turn = ++latest;
    const active = vscode.window.activeTextEditor?.document;
    document = active && vscode.languages.match(PYTHON_DOCUMENTS, active) ? active : document;
    const client = server.running;
    const status =
      client && document
        ? await client
            .sendRequest(StatusRequest, { textDocument: { uri: document.uri.toString() } })
            .catch(() => null)
        : null;
    if (turn === latest) {
      Object.assign(
        item,
        { busy: server.health === "starting", command: SHOW_LOGS },
        describe(server, status),
      );
    }
  }

  void update();
  return vscode.Disposable.from(
    item,
    server.onDidChange(update),
    vscode.window.onDidChangeActiveTextEditor(update),
    server.onDidAnalyse(update),
  );
}

function describe(server: Server, status: Status | null): Partial<vscode.LanguageStatusItem> {
  if (server.health === "no Python") {
    return { text: "gradsight", detail: `needs Python ${OLDEST_PYTHON} or later`, severity: Failure };
  }
  if (server.health === "stopped") {
    return { text: "gradsight", detail: "the server has stopped", severity: Failure };
  }
  if (!status) {
    return { text: "gradsight", detail: server.health, severity: Information };
  }
  const torch = status.torch ? `torch ${status.torch}` : "torch not found";
  const trusted = vscode.workspace.isTrusted;
  const python = status.python && vscode.workspace.asRelativePath(status.python).replace(homedir(), "~");
  const details = [trusted ? python : "Restricted Mode runs no workspace code", status.problem].filter(
    (part) => part,
  );
  return {
    text: `gradsight: ${torch}, ${trusted ? `probe on ${status.device}` : "probe off"}`,
    // The status item renders Markdown links, and a path or a configuration file could spell one.
    detail: details.join(" · ").replaceAll("](", "] ("),
    severity: status.problem ? Warning : Information,
    ...(!trusted && {
      command: { title: "Manage Trust", command: "workbench.trust.manage" },
    }),
  };
}
