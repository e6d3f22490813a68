// Which documents are open only behind the scenes. VS Code keeps one for minutes after its tab, or its file, has gone.

import * as vscode from "vscode";

function resourceOf({ input }: vscode.Tab): vscode.Uri | undefined {
  const { uri, modified } = (input ?? {}) as { uri?: vscode.Uri; modified?: vscode.Uri };
  return uri ?? modified;
}

export function hiddenDocuments(): string[] {
  const { window, workspace } = vscode;
  const inTabs = window.tabGroups.all.flatMap((group) => group.tabs.map(resourceOf));
  // A peek shows a document that has no tab.
  const shown = new Set(
    [...inTabs, ...window.visibleTextEditors.map(({ document }) => document.uri)].map(String),
  );
  const scripts = workspace.textDocuments.filter(({ languageId }) => languageId === "python");
  return [...scripts, ...workspace.notebookDocuments]
    .filter(({ uri }) => ["file", "untitled"].includes(uri.scheme) && !shown.has(String(uri)))
    .map(({ uri }) => String(uri));
}

export function onDidChangeHidden(listener: () => void): vscode.Disposable {
  return vscode.Disposable.from(
    vscode.window.tabGroups.onDidChangeTabs(listener),
    vscode.window.tabGroups.onDidChangeTabGroups(listener),
    vscode.window.onDidChangeVisibleTextEditors(listener),
    vscode.workspace.onDidOpenTextDocument(listener),
    vscode.workspace.onDidOpenNotebookDocument(listener),
  );
}
