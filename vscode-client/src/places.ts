// Places in the user's code: the cursor's, and those that the server names.

import * as vscode from "vscode";
import type { Place, Target } from "./flow";

export const PYTHON_DOCUMENTS = [
  { language: "python", scheme: "file" },
  { language: "python", scheme: "untitled" },
  { language: "python", scheme: "vscode-notebook-cell" },
];

export function isPython(document: vscode.TextDocument): boolean {
  return vscode.languages.match(PYTHON_DOCUMENTS, document) > 0;
}

/** In a notebook whose selected cell has no editor or no code, the start of the nearest code cell stands in. */
export function cursor(): Target | undefined {
  const { activeTextEditor: editor, activeNotebookEditor: notebook } = vscode.window;
  if (editor && isPython(editor.document)) {
    return { uri: editor.document.uri.toString(), position: editor.selection.active };
  }
  const cells = notebook?.notebook.getCells().filter(({ document }) => isPython(document)) ?? [];
  const cell = cells.find(({ index }) => index >= (notebook?.selection.start ?? 0)) ?? cells.at(-1);
  return cell && { uri: cell.document.uri.toString(), position: { line: 0, character: 0 } };
}

/** Unlike `showTextDocument`, this opens a cell in its notebook. */
export async function reveal(
  { uri, range }: Omit<Place, "name">,
  options: vscode.TextDocumentShowOptions = {},
): Promise<void> {
  const { start, end } = range;
  const selection = new vscode.Range(start.line, start.character, end.line, end.character);
  await vscode.commands.executeCommand("vscode.open", vscode.Uri.parse(uri), { ...options, selection });
}

/** Where a position lies after an edit. One in the replaced text goes no further than the new text's end. */
export function afterEdit(
  position: vscode.Position,
  { range, text }: vscode.TextDocumentContentChangeEvent,
): vscode.Position {
  const lines = text.split("\n");
  const width = lines.at(-1)?.length ?? 0;
  const end =
    lines.length > 1
      ? new vscode.Position(range.start.line + lines.length - 1, width)
      : range.start.translate(0, width);
  if (position.isBefore(range.end)) {
    return position.isBefore(end) ? position : end;
  }
  const shift = position.line === range.end.line ? end.character - range.end.character : 0;
  return position.translate(end.line - range.end.line, shift);
}

/** A notification or a status item renders Markdown links, and a path or a setting could spell one. */
export function withoutLinks(text: string): string {
  return text.replaceAll("](", "] (");
}
