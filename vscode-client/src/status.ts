// The language status item: which interpreter, torch and device the active file is probed with.

import { homedir } from "node:os";
import * as vscode from "vscode";
import { RequestType, type TextDocumentIdentifier } from "vscode-languageclient/node";
import type { Environment, Mistake } from "./environment";
import { OLDEST_PYTHON } from "./interpreters";
import { isPython, PYTHON_DOCUMENTS, withoutLinks } from "./places";
import type { Server } from "./server";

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
const LONGEST_DETAIL = 60;
const SHOW_LOGS = { title: "Show Logs", command: "gradsight.showLogs" };

export function createStatusItem(server: Server, environment: Environment): vscode.Disposable {
  const item = vscode.languages.createLanguageStatusItem("gradsight.status", PYTHON_DOCUMENTS);
  item.name = "gradsight";
  let latest = 0;
  // The item stays on show while an output channel, which counts as an editor, has the focus.
  let document: vscode.TextDocument | undefined;

  const announced = new Set<string>();

  async function update(): Promise<void> {
    const turn = ++latest;
    const active = vscode.window.activeTextEditor?.document;
    document = active && isPython(active) ? active : document;
    const mistake = document && environment.mistake(document.uri);
    // Not while the setting is being typed, which would announce each of its prefixes.
    if (mistake && active === document && !announced.has(mistake.written)) {
      announced.add(mistake.written);
      void announce(mistake);
    }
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
        mistake && client ? describeMistake(mistake) : describe(server, status),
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

async function announce({ setting, written, command }: Mistake): Promise<void> {
  const message = `The setting ${setting} is "${written}", but no Python interpreter is there.`;
  if (await vscode.window.showWarningMessage(withoutLinks(message), command.title)) {
    await vscode.commands.executeCommand(command.command, ...(command.arguments ?? []));
  }
}

function describeMistake({ setting, command }: Mistake): Partial<vscode.LanguageStatusItem> {
  return { text: setting, detail: "names no interpreter", severity: Failure, command };
}

/** The status item does not wrap its text. */
function shortened(text: string | null): string | null {
  return text && text.length > LONGEST_DETAIL ? `${text.slice(0, LONGEST_DETAIL - 1)}…` : text;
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
  const details = [
    trusted ? python : "Restricted Mode runs no workspace code",
    shortened(status.problem),
  ].filter((part) => part);
  return {
    text: `gradsight: ${torch}, ${trusted ? `probe on ${status.device}` : "probe off"}`,
    detail: withoutLinks(details.join(" · ")),
    severity: status.problem ? Warning : Information,
    ...(!trusted && {
      command: { title: "Manage Trust", command: "workbench.trust.manage" },
    }),
  };
}
