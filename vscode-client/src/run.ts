// "Run and Check": asks once which program to run and with which arguments, and has the server record it.

import * as path from "node:path";
import * as vscode from "vscode";
import { surroundings } from "./environment";
import { type Configuration, type Launch, launchOf } from "./launches";
import type { Program } from "./parameters";
import type { Server } from "./server";
import { OverviewRequest } from "./view";

const RUN = "gradsight.run";
const MEMORY = "runs";
const MOST_REMEMBERED = 50;

/** A configuration of launch.json is remembered by its name, so that later edits to it count. */
type Choice = Launch | { configuration: string; file: string };

/** A choice holds for the file in which it was made, and for each file that its script runs. */
interface Remembered {
  choice: Choice;
  script: string;
  askedIn: string;
  /** The program gave no verdict, perhaps for want of an argument, so the next run asks again. */
  failed?: boolean;
}

export class Runs {
  constructor(
    private readonly server: Server,
    private readonly memory: vscode.Memento,
  ) {}

  /** Runs the program that the document belongs to. */
  async run(uri: string, asksAgain: boolean): Promise<void> {
    const client = this.server.running;
    if (!client) {
      void vscode.window.showWarningMessage("Nothing was run: the gradsight server is not running.");
      return;
    }
    if (!vscode.workspace.isTrusted) {
      // There is nothing to ask: the server refuses, and says why.
      return vscode.commands.executeCommand(RUN, uri);
    }
    const file = fileOf(uri);
    const programs = (await client.sendRequest(OverviewRequest, { textDocument: { uri } }))?.programs ?? [];
    const paths = [file.fsPath, ...programs.map((program) => program.path)];
    const last = this.recent.find(({ script, askedIn }) => askedIn === file.fsPath || paths.includes(script));
    const stands = last && !asksAgain && !last.failed && (await resolved(last.choice));
    const choice = stands ? last.choice : await choose(file, programs, last?.choice);
    const launch = await resolved(choice);
    if (choice && launch) {
      const chosen = { choice, script: launch.script, askedIn: file.fsPath };
      await this.remember(chosen);
      if ((await vscode.commands.executeCommand(RUN, uri, launch)) === "failed") {
        await this.remember({ ...chosen, failed: true });
      }
    }
  }

  private get recent(): Remembered[] {
    return this.memory.get(MEMORY, []);
  }

  private async remember(latest: Remembered): Promise<void> {
    const others = this.recent.filter(({ askedIn }) => askedIn !== latest.askedIn);
    await this.memory.update(MEMORY, [latest, ...others].slice(0, MOST_REMEMBERED));
  }
}

/** Of a cell, its notebook. */
function fileOf(uri: string): vscode.Uri {
  const holds = (notebook: vscode.NotebookDocument) =>
    notebook.getCells().some(({ document }) => document.uri.toString() === uri);
  return vscode.workspace.notebookDocuments.find(holds)?.uri ?? vscode.Uri.parse(uri);
}

function configurations(file: vscode.Uri): Map<string, Launch> {
  const written = vscode.workspace.getConfiguration("launch", file).get<Configuration[]>("configurations");
  return new Map(
    (Array.isArray(written) ? written : []).flatMap((configuration) => {
      const launch = launchOf(configuration ?? {}, file.fsPath, surroundings(file));
      return launch ? [[String(configuration.name), launch] as const] : [];
    }),
  );
}

/** `undefined` if the configuration or the script has gone. */
async function resolved(choice?: Choice): Promise<Launch | undefined> {
  if (choice && "configuration" in choice) {
    return configurations(vscode.Uri.file(choice.file)).get(choice.configuration);
  }
  const exists = (file: string) => vscode.workspace.fs.stat(vscode.Uri.file(file)).then(Boolean, () => false);
  return choice && (!choice.script || (await exists(choice.script))) ? choice : undefined;
}

async function choose(file: vscode.Uri, programs: Program[], last?: Choice): Promise<Choice | undefined> {
  const title = "Run and Check";
  const named = (place: vscode.Uri) => ({
    name: vscode.workspace.asRelativePath(place),
    path: place.fsPath,
    args: "",
  });
  // An untitled document has no path; the server then runs the document itself.
  const itself = file.scheme === "file" ? named(file) : { ...named(file), path: "" };
  const scripts = programs.length && itself.path ? programs : [itself];
  const items: (vscode.QuickPickItem & { program?: Program; choice?: Choice })[] = [
    ...scripts.map((program) => ({
      label: program.name,
      iconPath: new vscode.ThemeIcon("file-code"),
      program,
    })),
    ...[...configurations(file)].map(([configuration, { script, module, args }]) => ({
      label: configuration,
      description: [module ? `-m ${module}` : path.basename(script), args].flat().join(" "),
      iconPath: new vscode.ThemeIcon("debug-alt"),
      choice: { configuration, file: file.fsPath },
    })),
    { label: "Another script…", iconPath: new vscode.ThemeIcon("folder-opened") },
  ];
  const item = await vscode.window.showQuickPick(items, {
    title,
    placeHolder: "The program to run for a few steps",
  });
  if (!item || item.choice) {
    return item?.choice;
  }
  const filters = { Python: ["py", "ipynb"] };
  const program = item.program ?? (await vscode.window.showOpenDialog({ title, filters }))?.map(named)[0];
  const before = last && "args" in last && last.script === program?.path ? String(last.args) : program?.args;
  const args =
    program &&
    (await vscode.window.showInputBox({
      title,
      prompt: `Arguments for ${program.name}, if any.`,
      value: before,
    }));
  return program && args !== undefined ? { script: program.path, args } : undefined;
}
